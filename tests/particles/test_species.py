"""Changes of structure: how they reach relatives, in this process and in others."""

import copy
import gc
import io
import pickle
import weakref

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.particles import Holder, flat, layout, param, run_python
from torch import nn
from torch.nn.utils import parametrize, prune

from ranvier.particles import SpeciesError, plan


def constant(value, width=2):
    layer = nn.Linear(width, width, bias=False)
    nn.init.constant_(layer.weight, value)
    return layer


def levels(sequence):
    return [layer.weight[0, 0].item() for layer in sequence]


def through_torch_save(particle):
    file = io.BytesIO()
    torch.save(particle, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


COPIES = [copy.copy, copy.deepcopy, lambda a: pickle.loads(pickle.dumps(a)), through_torch_save]


class TestEditsInsidePlainChildren:
    def test_layers_keep_their_identity_when_they_move(self):
        a = Holder(body=nn.Sequential(constant(1), constant(2)))
        b = a * 10
        a.body.insert(0, constant(3))
        a.body.append(constant(4))
        del a.body[1]
        assert levels(a.clone().body) == [3, 2, 4]
        assert levels((a + b).body) == [6, 22, 8]

    def test_new_values_stay_with_their_particle(self):
        a = Holder(body=constant(1), gain=param(1.0))
        b, c = a * 10, a * 5
        a.body.weight = nn.Parameter(torch.full((2, 2), 7.0))
        c.load_state_dict((a * 2).state_dict(), assign=True)
        assert flat(a + b) == [11, 17, 17, 17, 17]
        assert flat(c + b) == [12, 24, 24, 24, 24]

    def test_a_new_shape_reaches_relatives(self):
        a = Holder(body=constant(1))
        b = a * 10
        a.body.weight = nn.Parameter(torch.ones(1, 2))
        assert flat(b + a) == [2, 2]

    def test_edits_by_two_relatives_are_merged(self):
        a = Holder(body=nn.ModuleDict({"old": constant(1)}), gains=nn.ParameterList([param(1.0)]))
        b = a.clone()
        a.body["first"], b.body["second"] = constant(2), constant(3)
        del b.body["old"]
        b.gains.append(param(5.0))
        total = a + b
        assert {k: v.weight[0, 0].item() for k, v in total.body.items()} == {
            "first": 4,
            "second": 6,
        }
        assert [gain.item() for gain in total.gains] == [2, 10]

    def test_relatives_that_make_the_same_edit_keep_their_own_values(self):
        a = Holder(body=nn.Sequential())
        b = a.clone()
        a.body.append(constant(1))
        b.body.append(constant(5))
        assert levels((a + b).body) == [6]

    @pytest.mark.parametrize(
        "rewrite",
        [
            lambda layer: prune.custom_from_mask(layer, "weight", torch.eye(2)),
            lambda layer: parametrize.register_parametrization(layer, "weight", nn.Tanh()),
        ],
    )
    def test_a_relative_is_pruned_or_parametrised_with_its_own_values(self, rewrite):
        a, plain, x = Holder(body=constant(0.1)), constant(1), torch.ones(2)
        b = a * 10
        for layer in (a.body, plain):
            rewrite(layer)
        a.touch()
        torch.testing.assert_close(b.touch()(x), plain(x))
        assert flat(a + b) == pytest.approx([1.1] * 4)

    def test_a_change_of_dtype_is_no_change_of_structure(self):
        a = Holder(body=nn.BatchNorm1d(1))
        b = (a * 3).double()
        assert (b + a).body.weight.dtype == b.body.running_var.dtype == torch.float64
        assert (a + b).body.weight.dtype == a.body.running_var.dtype == torch.float32


def test_a_product_catches_up_with_the_structure():
    a = Holder(old=param(1.0), kept=param(2.0))
    product = (a * 10).product()
    del a.old
    a.new = param(3.0)
    a.set_param_config(operational=False, name="new")
    result = (product * 2 + a.product()).module()
    assert (result.kept.item(), result.new.item(), hasattr(result, "old")) == (42, 3, False)


def test_settings_outlast_changes_of_structure():
    a = Holder(gain=param(1.0))
    stale = a.clone()
    a.apply_param_config(lambda _, config: setattr(config, "rate", 0.5))
    a.extra = param(2.0)
    stale.set_param_config(operational=False, name="gain")
    a.more = param(3.0)
    found = {}
    stale.apply_param_config(lambda number, config: found.update({number: vars(config)}))
    assert found[0] == {"operational": False, "clone": True, "rate": 0.5}
    assert flat(stale * 2) == flat(a * 2) == [1, 4, 6]


def test_ids_count_from_the_highest_that_is_alive():
    a = Holder(body=constant(1), first=param(1.0), last=param(2.0))
    del a.body, a.last
    a.new = param(3.0)
    assert [a.get_param_id(a.first), a.get_param_id(a.new)] == [1, 2]


def test_frozen_and_integer_parameters_arrive_as_they_are():
    a = Holder()
    b = a.clone()
    a.frozen = param(1.0, trainable=False)
    a.count = nn.Parameter(torch.tensor([3]), requires_grad=False)
    b.touch()
    assert not b.frozen.requires_grad
    assert (b.count.dtype, b.count.tolist()) == (torch.int64, [3])


def test_relatives_get_the_values_of_the_moment_and_their_own_ties():
    a = Holder(body=constant(1))
    b = a * 10
    a.decoder = nn.Sequential(constant(2), a.body)
    a.alias = a.body.weight
    nn.init.constant_(a.decoder[0].weight, 3)
    b.touch()
    assert levels(b.decoder) == [3, 10]
    assert b.decoder[1] is b.body
    assert b.alias is b.body.weight


class TestBuffers:
    def test_rebinding_is_local_and_keeps_persistence(self):
        a = Holder()
        a.register_buffer("mean", torch.zeros(1), persistent=False)
        b = a.clone()
        version = a._links()[0].species.plan
        a.mean = torch.ones(2)
        a.mean += 1
        assert b.touch().mean.tolist() == [0]
        assert a.clone().mean.tolist() == [2, 2]
        assert not a.state_dict()
        assert a._links()[0].species.plan is version

    def test_registering_gives_each_relative_a_copy(self):
        a = Holder()
        b = a.clone()
        a.register_buffer("count", torch.zeros(1))
        a.mask = nn.Buffer(torch.ones(1), persistent=False)
        b.touch().count.add_(5)
        assert (a.count.item(), b.mask.item(), list(b.state_dict())) == (0, 1, ["count"])
        a.register_buffer("count", torch.tensor([7.0]))
        assert b.touch().count.item() == 7

    def test_other_changes_leave_a_relative_s_values(self):
        a = Holder(mean=nn.Buffer(torch.zeros(1)))
        b = a.clone()
        b.mean = torch.ones(1)
        a.gain = param(1.0)
        assert b.touch().mean.item() == 1


class TestNesting:
    def test_a_nested_particle_stays_in_its_own_species(self):
        inner = Holder(gain=param(1.0))
        sibling = inner * 10
        outer = Holder(inner=inner)
        cousin = outer * 2
        assert outer.inner is inner
        assert flat(inner + sibling) == [11]
        assert flat(inner + cousin.inner) == [3]
        sibling.extra = param(4.0)
        assert flat(inner.touch()) == [1, 4]
        assert flat(cousin.touch()) == [2, 4]

    @pytest.mark.filterwarnings("ignore:.* is already a part of another particle")
    def test_a_part_of_two_particles_keeps_both_in_step(self):
        part = Holder(gain=param(1.0))
        first, second = Holder(part=part), Holder(part=part)
        relatives = first * 2, second * 3
        part.extra = param(5.0)
        assert flat(relatives[0] + first) == [3, 10]
        assert flat(relatives[1] + second) == [4, 10]

    def test_settings_made_before_nesting_hold(self):
        part = Holder(fixed=param(1.0), free=param(1.0))
        part.set_param_config(operational=False, name="fixed")
        assert flat(Holder(body=nn.Sequential(part)) * 2) == [1, 2]

    def test_a_part_that_is_taken_out_is_a_particle_of_its_own(self):
        a = Holder(part=Holder(gain=param(1.0)))
        b, part = a.clone(), a.part
        del a.part
        part.extra = param(2.0)
        assert part.is_root
        assert flat(part + part.clone()) == [2, 4]
        assert not layout(b.touch())

    def test_a_reference_back_to_the_root_warns_and_works(self):
        a = Holder(part=Holder(gain=param(1.0)))
        b = a * 2
        with pytest.warns(UserWarning, match="back to the root"):
            a.part.owner = a
        total = a + b
        assert b.part.owner is b
        assert total.part.owner is total
        assert flat(total) == [3]


def test_a_detached_particle_never_sees_the_old_species():
    a = Holder(gain=param(1.0), fixed=param(2.0))
    a.set_param_config(operational=False, name="fixed")
    split = a.detach()
    split.novel, a.other = param(8.0), param(9.0)
    a.set_param_config(operational=True)
    assert flat(split + split.clone()) == [2, 2, 16]


def test_a_member_may_change_its_kind():
    a = Holder(gain=param(1.0), other=param(2.0))
    b = a.clone()
    a.gain = constant(3, width=1)
    assert flat(a + b) == [4, 6]
    a.gain = param(4.0)
    assert flat(a + b) == [4, 8]


def test_an_edit_that_torch_refuses_leaves_the_particle_whole():
    a = Holder(gain=param(1.0))
    b = a.clone()
    with pytest.raises(KeyError):
        a.register_buffer("gain", torch.ones(1))
    with pytest.raises(TypeError):
        a.gain = 3.0
    assert flat(a + b) == [2]


def test_product_assignment_touches_its_target():
    a = Holder(gain=param(1.0))
    stale = a * 0
    a.extra = param(2.0)
    assert flat(stale.product_((a * 2).product())) == [2, 4]


def test_a_stale_particle_keeps_no_history_alive():
    a = Holder(gain=param(0.0))
    stale, replaced, sizes = a.clone(), [], []
    for step in range(2000):
        a.gain = param(float(step))
        replaced.append(weakref.ref(a.gain))
        if step in (10, 1999):
            sizes.append(len(pickle.dumps(stale)))
    assert sum(ref() is not None for ref in replaced) == 1
    assert sizes[1] < sizes[0] + 100
    assert [flat(make(stale).touch()) for make in COPIES] == [[1999]] * 4


@pytest.mark.parametrize("make", COPIES)
def test_a_copy_is_still_a_relative(make):
    a = Holder(part=Holder(gain=param(1.0)), mean=nn.Buffer(torch.zeros(1)))
    b = make(a)
    b += 1
    b.mean.add_(1)
    b.part.extra = param(5.0)
    assert flat(a + b) == [3, 10]
    assert a.mean.item() == 0
    assert flat(make(b.part) + a.part) == [3, 10]
    assert flat((make(b.product()) + a.product()).module()) == [3, 10]


def test_pickles_of_a_species_that_has_died_are_relatives_in_any_order():
    a = Holder(gain=param(1.0))
    early = pickle.dumps(a)
    a.extra = param(2.0)
    a.set_param_config(operational=False, name="gain")
    late = pickle.dumps(a * 2)
    del a
    for order in ((early, late), (late, early)):
        gc.collect()
        assert sum(flat(sum(map(pickle.loads, order)))) == 1 + 8


def test_edits_in_another_process_come_home_unless_both_sides_edited():
    first, second = Holder(gain=param(1.0)), Holder(gain=param(1.0))
    script = """
import pickle, sys
from support.particles import param
particles = [particle * 2 for particle in pickle.load(sys.stdin.buffer)]
for particle in particles:
    particle.grown = param(7.0)
pickle.dump(particles, sys.stdout.buffer)
"""
    data = run_python(script, pickle.dumps([first, second]))
    second.rival = param(3.0)
    returned, split = pickle.loads(data)
    assert flat(first + returned) == [3, 14]
    with pytest.raises(SpeciesError, match="different species"):
        second + split
    assert flat(split + pickle.loads(data)[1]) == [4, 14]


EDITS = st.tuples(
    st.integers(0, 2),
    st.sampled_from(["param", "module", "tie", "delete", "append", "copy", "touch"]),
    st.sampled_from("xyz"),
    st.booleans(),
)


@settings(max_examples=60)
@given(st.lists(EDITS, max_size=12))
def test_any_order_of_edits_gives_what_editing_one_plain_module_gives(edits):
    def founder(kind):
        root = kind()
        root.part = kind()
        root.own, root.body = param(1.0), nn.Sequential()
        return root

    plain, a = founder(nn.Module), founder(Holder)
    relatives = [a, a * 2, a * 3]
    for step, (who, action, name, is_nested) in enumerate(edits):
        if action == "copy":
            relatives[who] = COPIES[step % 3](relatives[who])
            continue
        for root in (plain, relatives[who].touch()):
            owner = root.part if is_nested else root
            if action in ("param", "module", "tie", "delete") and hasattr(owner, name):
                delattr(owner, name)
            if action == "append":
                root.body.append(constant(step))
            elif action in ("param", "module", "tie"):
                made = {"param": param(*[float(step)] * 2), "module": constant(step)}
                setattr(owner, name, made.get(action, root.own))
        relatives[who].touch()
    for scale, relative in enumerate(relatives, 1):
        with torch.no_grad():
            plain.own.fill_(scale)
        assert layout(relative.touch()) == layout(plain)
        assert flat(relative) == flat(plain)
    addresses = [p.data_ptr() for relative in relatives for p in relative.parameters()]
    assert len(set(addresses)) == len(addresses)


def test_building_a_particle_surveys_it_once_however_many_children_it_has(monkeypatch):
    visits, contents = [], plan.contents
    monkeypatch.setattr(plan, "contents", lambda module: visits.append(1) or contents(module))
    Holder(**{f"layer{number}": constant(1) for number in range(50)}).touch()
    assert len(visits) == 51
