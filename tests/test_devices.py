"""Torch code gives the same answers on each device. ``pytest -m cuda`` runs the GPU's share.

Without a GPU the same bodies run on the CPU, and the meta device shows tensors that stray from it.
"""

import copy

import numpy as np
import pytest
import torch
from support.networks import T, X, chain, close, integrator, layer
from support.programs import random_program
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import ranvier as rv
from ranvier import analog, particles, rules
from ranvier.backends import compile_program
from ranvier.backends.torch import TorchFunction
from ranvier.backends.torch.source import inference_source

PYTORCH = rv.ExecutionMode.PyTorch
NEEDS_GPU = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def device(request):
    return request.param


def perceptron():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 3)).double()


def train(module, optimizer, steps=3):
    """The parameters after some steps, on the CPU."""
    like = next(module.parameters())
    x, t = (torch.tensor(data).to(like) for data in (X, T))
    for _ in range(steps):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(module(x), t)
        loss.backward()
        optimizer.step()
    return [parameter.detach() for parameter in module.parameters()]


def assert_same(found, wanted, device):
    assert {tensor.device.type for tensor in found} == {device}
    assert_close([tensor.cpu() for tensor in found], wanted, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(device, seed):
    program, args = random_program(seed)
    found = compile_program(program, PYTORCH, device=device)(*args)
    close(found, compile_program(program, rv.ExecutionMode.Python)(*args))


HIDDEN = {
    "plain": lambda: layer(4, rv.Tanh),
    "noisy": lambda: layer(4, [rv.Tanh(), analog.GaussianNoise(std=0.1), rv.Dropout(p=0.2)]),
    "integrating": lambda: integrator(4, rv.Logistic),
}


@pytest.mark.parametrize("name", HIDDEN)
def test_pytorch_mode_learns_runs_and_scores(device, name):
    def outcome(mode, **options):
        built = chain(HIDDEN[name](), optimizer_type="adam", learning_rate=0.01, seed=0, **options)
        settings = {"minibatch_size": 2, "schedule": "cosine", "max_grad_norm": 0.1}
        built.learn(epochs=2, validation=(X, T), execution_mode=mode, **settings)
        curve = built.net.curves["validation_loss"]
        return [*built.weights(), curve, built.run(execution_mode=mode)]

    close(outcome(PYTORCH, device=device), outcome(rv.ExecutionMode.Python))


def test_pytorch_mode_takes_torch_losses_and_tensors(device):
    weights = torch.tensor([1.0, 2.0, 3.0], dtype=torch.float64, device=device)

    def weighted(output, target):
        return torch.mean(weights * (output - target) ** 2)

    ours = chain(loss_spec=weighted, device=device)
    ours.learn(*(torch.tensor(data, device=device) for data in (X, T)))
    theirs = chain(loss_spec=lambda output, target: np.mean([1, 2, 3] * (output - target) ** 2))
    theirs.learn(execution_mode=rv.ExecutionMode.Python)
    close(ours.weights(), theirs.weights())


def test_a_crossbar_in_a_composition_gets_the_same_pulses(device):
    def weights(mode, **options):
        chip = analog.Crossbar(device=analog.ConstantStepDevice())
        link = rv.MappingProjection(matrix=np.zeros((2, 3)), crossbar=chip, name="link")
        pathway = [layer(2, name="x"), link, layer(3, name="y")]
        net = rv.AutodiffComposition(pathway, learning_rate=0.1, seed=0, **options)
        net.learn(X, T, execution_mode=mode)
        return link.parameters.matrix.get(net)

    close(weights(PYTORCH, device=device), weights(rv.ExecutionMode.Python))


def test_a_composition_as_a_module_and_back(device):
    module, wanted = (chain(integrator(4, rv.Tanh)).net.to_torch() for _ in range(2))
    module.to(device)
    found, wanted = (train(m, torch.optim.SGD(m.parameters(), 0.1)) for m in (module, wanted))
    assert_same(found, wanted, device)
    x = torch.tensor(X, device=device)
    net = rv.from_torch(perceptron().to(device), x)
    close(net.predict(x)[:, 0], perceptron()(torch.tensor(X)).detach())


@pytest.mark.parametrize(
    "hardware",
    [{"precision": 16}, {"crossbar": analog.Crossbar(device=analog.ConstantStepDevice())}],
    ids=["rounding", "crossbar"],
)
def test_converted_modules_train_as_on_the_cpu(device, hardware):
    models = [analog.convert(perceptron().to(at), **hardware, seed=0) for at in (device, "cpu")]
    found, wanted = (train(m, analog.AnalogSGD(m.parameters(), lr=0.1)) for m in models)
    assert_same(found, wanted, device)


def test_seeded_noise_has_its_width_and_follows_its_state_dict(device):
    noise = analog.GaussianNoise(std=0.1, seed=0).to(device)
    x, start = torch.zeros(40_000, device=device), copy.deepcopy(noise.state_dict())
    first, second = noise(x), noise(x)
    assert first.device == x.device
    assert first.std().item() == pytest.approx(0.1, rel=0.03)
    assert not torch.equal(first, second)
    noise.load_state_dict(start)
    assert torch.equal(noise(x), first)


class Net(particles.NytoModule):
    def __init__(self):
        super().__init__()
        self.body = perceptron()

    def forward(self, x):
        return self.body(x)


def test_particles_do_their_arithmetic_where_they_are(device):
    def mixed(a):
        b = a.randn(seed=0)
        a += 0.1 * (b - a)
        return [*((a + b).product() / 2).module().parameters()]

    assert_same(mixed(Net().to(device)), mixed(Net()), device)


def test_a_population_scores_its_members_where_the_module_is(device):
    population = particles.Population(Net().to(device), size=5, seed=0)
    x, t = (torch.tensor(data, device=device) for data in (X, T))
    alone = [nn.functional.mse_loss(population[at](x), t).item() for at in range(5)]
    close(population.losses(x, t), alone)
    close(population(X)[3], population[3](x).detach().cpu())


OPTIMIZERS = {
    "sgd": (rules.sgd(0.1, momentum=0.9), lambda p: torch.optim.SGD(p, 0.1, momentum=0.9)),
    "adamw": (rules.adamw(0.01), lambda p: torch.optim.AdamW(p, 0.01)),
    "radam": (rules.radam(0.01), lambda p: torch.optim.RAdam(p, 0.01)),
    "rprop": (rules.rprop(0.01), lambda p: torch.optim.Rprop(p, 0.01)),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_rules_follow_torch_and_resume_from_the_state_of_another_device(device, name):
    (rule, theirs), module, reference = OPTIMIZERS[name], perceptron(), perceptron()
    train(module, first := rule.optimizer(module.parameters()))
    second = rule.optimizer(module.to(device).parameters())
    second.load_state_dict(first.state_dict())
    assert_same(train(module, second), train(reference, theirs(reference.parameters()), 6), device)


class OneDevice(TorchDispatchMode):
    """Fails on an op whose tensors lie on several devices, as CUDA does but for CPU scalars."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        devices = {x.device for x in tensors if x.ndim or not x.is_cpu}
        assert len(devices) <= 1 or op is torch.ops.aten.copy_.default, f"{op} mixes {devices}"
        return op(*args, **kwargs or {})


def test_a_stray_tensor_is_noticed():
    with pytest.raises(AssertionError, match="mixes"), OneDevice():
        torch.zeros(3, device="meta").index_select(0, torch.tensor([1]))


@pytest.mark.parametrize("seed", range(12))
def test_generated_source_makes_every_tensor_on_its_device(seed):
    program, args = random_program(seed)
    tensors, meta = [torch.tensor(arg, device="meta") for arg in args], torch.device("meta")
    run = inference_source(program, meta).load(lambda array: torch.tensor(array, device=meta))
    with pytest.MonkeyPatch.context() as patch, OneDevice():
        patch.setattr(torch.Tensor, "__bool__", lambda _: True)  # A meta flag has no value.
        outputs = [*run(*tensors, torch.float64, meta, ()), *TorchFunction(program, ())(*tensors)]
    assert all(output.is_meta for output in outputs)


MODULES = {
    "composition": lambda: chain(HIDDEN["noisy"]()).net.to_torch(),
    "state": lambda: chain(HIDDEN["integrating"]()).net.to_torch(),
    "converted": lambda: analog.convert(perceptron(), precision=16, leakage=0.5, seed=0),
    "memory": lambda: analog.convert(perceptron(), weights=analog.PhaseChangeMemory()),
    "particle": lambda: Net().to("meta").randn(seed=0) * 2,
}


@pytest.mark.parametrize("name", MODULES)
def test_modules_and_rules_make_every_tensor_on_their_device(name):
    module = MODULES[name]().to("meta")
    with OneDevice():
        found = train(module, rules.lamb().optimizer(module.parameters()), 2)
    assert all(tensor.is_meta for tensor in found)
