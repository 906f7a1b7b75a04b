"""Wrapped particles, on their own and under DistributedDataParallel."""

import copy
import pickle
import socket

import pytest
import torch
from support.particles import XOR_INPUTS, XOR_TARGETS, Holder, flat, param, start_python, xor_module
from torch import nn

from ranvier.particles import GetNytoModule, ParticleModule, SpeciesError


def wrapped():
    return ParticleModule(Holder(gain=param(1.0), mean=nn.Buffer(torch.zeros(1))))


@pytest.mark.parametrize(
    "make", [copy.copy, copy.deepcopy, lambda a: pickle.loads(pickle.dumps(a))]
)
def test_a_copy_is_still_a_wrapped_relative(make):
    a = wrapped()
    b = make(a)
    b += 1
    assert flat(a + b) == [3]
    with pytest.raises(SpeciesError, match="GetNytoModule"):
        b.root_module * 2


def test_a_wrapped_particle_holds_still_until_it_is_lent_out():
    a = wrapped()
    b, product = a * 2, (a * 3).product()
    with pytest.raises(SpeciesError, match="wrapped"):
        a.root_module.extra = param(1.0)
    with GetNytoModule(a) as root:
        root.extra = param(5.0)
    for use in (lambda: a + b, b.clone, b.product, product.module):
        with pytest.raises(SpeciesError, match="behind its species"):
            use()
    assert flat(b) == [2]
    with GetNytoModule(b) as root:
        root.touch()
    assert flat(a + b) == [3, 10]


def test_an_error_in_the_block_still_wraps_the_particle_again():
    a = wrapped()
    with pytest.raises(AttributeError), GetNytoModule(a) as root:
        del root.absent
    with pytest.raises(SpeciesError, match="wrapped"):
        a.root_module.touch()


def test_forward_may_rebind_and_empty_a_buffer():
    a = wrapped()
    b = a.clone()
    a.root_module.mean = None
    assert (b + a).root_module.mean.tolist() == [0]
    a.root_module.mean = torch.ones(1)
    assert (a + a).root_module.mean.tolist() == [1]


def test_products_of_wrappers():
    a = wrapped().eval()
    p, q = a.product(), (a * 4).product()
    larger = (-p).binary_operator(q, lambda left, right, _: torch.maximum(left, right))
    built = (2 ** larger.unary_operator(lambda value, _: value.sqrt())).particle()
    assert isinstance(built, ParticleModule)
    assert not built.training
    assert flat(built + a) == [5]


RANK = """
import datetime, pickle, sys
import torch
import torch.distributed as dist
from support.particles import XOR_INPUTS, XOR_TARGETS

rank, store = int(sys.argv[1]), dist.FileStore(sys.argv[2], 2)
wait = datetime.timedelta(seconds=120)
dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=wait)
particle = pickle.load(sys.stdin.buffer) + rank  # Rank 0's weights must replace this offset.
model = torch.nn.parallel.DistributedDataParallel(particle)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
x, y = (torch.tensor(data[rank::2]).float() for data in (XOR_INPUTS, XOR_TARGETS))
for _ in range(3):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(x), y).backward()
    optimizer.step()
    particle.product_(0.5 * (particle.product() + 0.1))
    particle *= 1.5
del model
dist.destroy_process_group()
pickle.dump(particle, sys.stdout.buffer)
"""


def test_two_processes_under_distributed_data_parallel_match_one_on_all_the_data(tmp_path):
    start = ParticleModule(Holder(body=xor_module()))
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    with (
        start_python(RANK, 0, tmp_path / "store", GLOO_SOCKET_IFNAME=loopback) as first,
        start_python(RANK, 1, tmp_path / "store", GLOO_SOCKET_IFNAME=loopback) as second,
    ):
        for process in (first, second):
            process.stdin.write(pickle.dumps(start))
            process.stdin.close()
        results = [pickle.loads(process.stdout.read()) for process in (first, second)]

    plain = xor_module()
    x, y = (torch.tensor(data).float() for data in (XOR_INPUTS, XOR_TARGETS))
    for _ in range(3):
        gradients = torch.autograd.grad(nn.functional.mse_loss(plain(x), y), plain.parameters())
        for parameter, gradient in zip(plain.parameters(), gradients, strict=True):
            parameter.data = 0.75 * (parameter.data - 0.1 * gradient + 0.1)
    assert flat(results[0]) == pytest.approx(flat(plain), abs=1e-6)
    assert flat(results[0] - results[1] + start) == flat(start)
