"""Operators on particles and products, and what a result shares with its operands: nothing."""

import gc
import operator
import threading
import weakref
from fractions import Fraction

import numpy as np
import pytest
import torch
from support.particles import Holder, flat, param, seeded
from torch import nn

from ranvier.errors import ArgumentError, NotFoundError, SettingError
from ranvier.particles import ParticleModule, SpeciesError


def normed():
    return seeded(lambda: Holder(body=nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))))


def samples(*shape):
    return seeded(lambda: torch.randn(shape), seed=1)


RELATIVES = {
    "clone": lambda a: a.clone(),
    "sum": lambda a: a + a,
    "scaled": lambda a: 2 * a,
    "random": lambda a: a.randn(),
    "product": lambda a: a.product().module(),
    "clone_from": lambda a: a.clone_from(normed()),
    "detach": lambda a: a.detach(),
}


@pytest.mark.parametrize("make", RELATIVES.values(), ids=RELATIVES)
class TestNothingIsShared:
    def test_buffers(self, make):
        a = normed()
        make(a)(samples(8, 2))
        assert a.body[1].running_mean.tolist() == [0, 0, 0]
        assert a.body[1].num_batches_tracked == 0

    def test_hooks(self, make):
        a, calls = normed(), []
        b = make(a)
        for module in (b, b.body[0]):
            module.register_forward_hook(lambda *_: calls.append(1))
        a(samples(4, 2))
        assert not calls
        b(samples(4, 2))
        assert len(calls) == 2

    def test_attributes(self, make):
        a = normed()
        a.notes, a.body.table = [], {"kept": [1]}
        b = make(a)
        b.notes.append("mine")
        b.body.table["kept"].append(2)
        b.body.register_buffer("scratch", torch.ones(1), persistent=False)
        assert (a.notes, a.body.table) == ([], {"kept": [1]})
        assert not a.body._non_persistent_buffers_set


def test_a_clone_of_a_compiled_particle_uses_its_own_weights():
    a = Holder(body=nn.Linear(2, 1))
    a.compile(backend="eager")
    assert (a * 0)(torch.ones(2)).item() == 0


def test_attributes_that_refer_to_members_refer_to_the_result_s_own():
    a = Holder(body=nn.Linear(2, 1))
    a.shortcuts, a.call = [a.body, a.body.weight], a.body.forward
    b = a * 0
    assert b.shortcuts[0] is b.body
    assert b.shortcuts[1] is b.body.weight
    assert b.call(torch.ones(2)).item() == 0


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(2, 3),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(2, 3)),
        lambda: nn.utils.spectral_norm(nn.Linear(2, 3)).eval(),
        lambda: nn.TransformerEncoderLayer(2, 1, 4, dropout=0),
    ],
)
def test_children_with_their_own_ways_of_holding_weights(make):
    a, reference, x = Holder(body=seeded(make)), seeded(make), samples(4, 2)
    a(x)
    with torch.no_grad():
        for parameter in reference.parameters():
            parameter.mul_(1.5).add_(0.25)
    torch.testing.assert_close((1.5 * a + 0.25)(x), reference(x))


def test_attributes_that_deepcopy_refuses():
    a = Holder(body=nn.Linear(2, 1), lock=threading.Lock(), notes=[])
    a.last = a(torch.ones(2))
    a.outputs = [a.last * 2]
    b = a + 1
    assert b.lock is a.lock
    assert b.notes is not a.notes
    assert b.outputs is not a.outputs
    assert b.last.item() == a.last.item()
    assert not b.last.requires_grad


def test_clone_from_leaves_the_caller_alone():
    a, source = normed(), normed()
    a.set_param_config(operational=False, clone=False)
    source += 1
    source(samples(8, 2))
    before = flat(a)
    b = a.clone_from(source)
    assert flat(a) == before
    assert a.body[1].running_mean.tolist() == [0, 0, 0]
    torch.testing.assert_close(b.state_dict(), source.state_dict())


def test_clone_from_names_what_does_not_fit():
    with pytest.raises(SpeciesError, match=r"body\.weight"):
        Holder(body=nn.Linear(2, 1)).clone_from(Holder(body=nn.Linear(3, 1)))


def test_products_share_no_storage():
    a = Holder(gain=param(1.0))
    b, product = a * 5, a.product()
    built, again = product.module(), product.module()
    b.product_(product)
    a += 1
    built += 10
    assert [flat(m) for m in (a, b, built, again, product.module())] == [[2], [1], [11], [1], [1]]


def test_an_in_place_operator_on_a_part_leaves_its_siblings():
    a = Holder(part=Holder(gain=param(1.0)), sibling=param(3.0))
    b = a * 10
    a.part *= 2
    a.part += b.part
    assert (a.part.gain.item(), a.sibling.item()) == (12, 3)
    assert b.touch().part.gain.item() == 10


def test_a_part_outlives_its_particle():
    a = Holder(part=Holder(gain=param(1.0)), other=Holder(gain=param(5.0)))
    part = (a * 3).part
    a.part.extra = param(2.0)
    assert flat(part + a.part) == [4, 4]
    assert not part.is_root
    with pytest.raises(SpeciesError, match="different parts"):
        a.part + a.other
    with pytest.raises(SpeciesError, match="different parts"):
        a + part


@pytest.mark.parametrize(
    "two", [2, 2.0, np.float32(2), np.array(2), torch.tensor(2.0), Fraction(2)]
)
def test_any_number_with_no_dimensions_is_a_scalar(two):
    a = Holder(gain=nn.Parameter(torch.tensor([3.0])))
    results = [a * two, two * a, (two * a.product()).module(), two * ParticleModule(a)]
    assert [flat(result) for result in results] == [[6]] * 4
    assert results[1].gain.dtype == torch.float32


@pytest.mark.parametrize(
    "operand", [torch.ones(3, 1), torch.ones(1), np.ones(2), [1], "1", None, 1j]
)
@pytest.mark.parametrize("apply", [operator.add, operator.imul, lambda a, b: b - a])
def test_other_operands_are_refused(operand, apply):
    a = Holder(gain=param(1.0, 2.0))
    with pytest.raises(ArgumentError, match="scalar or with a relative"):
        apply(a, operand)
    assert flat(a) == [1, 2]


@pytest.mark.parametrize("form", [lambda a: a, Holder.product, ParticleModule])
def test_mixing_species_says_what_to_do(form):
    first, second = (form(Holder(gain=param(1.0))) for _ in range(2))
    with pytest.raises(SpeciesError, match=r"different species.*clone_from"):
        first + second


def test_an_in_place_operator_that_cannot_be_done_changes_nothing():
    a = Holder(gain=param(1.0), count=nn.Parameter(torch.tensor([3]), requires_grad=False))
    with pytest.raises(SpeciesError, match="operational"):
        a *= 0.5
    assert flat(a) == [1, 3]
    a *= 2
    assert a.count.tolist() == a.randn().count.tolist() == [6]


def test_a_seed_fixes_random_particles_and_leaves_torch_s_generator():
    a, state = normed(), torch.get_rng_state()
    assert flat(a.randn(seed=1)) == flat(a.product().randn(seed=1).module())
    assert flat(a.rand(seed=1)) != flat(a.rand(seed=2))
    assert torch.equal(state, torch.get_rng_state())


def test_a_custom_operator_may_work_in_place_but_not_change_shapes():
    product = Holder(gain=param(1.0, 2.0)).product()
    assert flat(product.unary_operator(lambda value, _: value.mul_(3)).module()) == [3, 6]
    assert flat(product.module()) == [1, 2]
    with pytest.raises(ArgumentError, match=r"shape \(2,\)"):
        product.unary_operator(lambda value, _: value.sum())


def test_results_are_freed_without_the_cycle_collector():
    a = Holder(part=Holder(body=nn.Linear(2, 2)))
    gc.disable()
    try:
        b = a * 2 + a
        watched = [weakref.ref(item) for item in (a, a.part, b, b.part, b.part.body.weight)]
        del a, b
        assert [ref() for ref in watched] == [None] * 5
    finally:
        gc.enable()


def test_bad_settings_change_nothing():
    a = Holder(gain=param(1.0))
    a.register_parameter("empty", None)
    with pytest.raises(NotFoundError, match="Did you mean 'gain'"):
        a.set_param_config(operational=False, name="gian")
    with pytest.raises(NotFoundError, match="empty"):
        a.set_param_config(operational=False, name="empty")
    with pytest.raises(SettingError, match="clone"):
        a.set_param_config(operational=False, clone="no")
    assert flat(a * 2) == [2]


def test_a_lazy_module_must_have_run():
    a = Holder(body=nn.LazyLinear(1))
    with pytest.raises(SpeciesError, match="run it once"):
        a * 2
    a(torch.ones(3))
    assert flat(a * 0) == [0] * 4


def test_functional_call_and_compile_see_an_ordinary_module():
    a, x = normed().eval(), samples(4, 2)
    b = a * 2
    torch.testing.assert_close(torch.func.functional_call(a, b.state_dict(), x), b(x))
    torch.testing.assert_close(torch.compile(b, backend="eager", fullgraph=True)(x), b(x))
    assert flat(b - a) == flat(a)
