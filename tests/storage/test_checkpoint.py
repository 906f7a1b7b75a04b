"""Checkpoints hold the graph and all state."""

import inspect
import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from support.child import run_in_child
from support.stored import (
    NETWORKS,
    Softsign,
    controlled,
    custom,
    data,
    layer,
    link,
    models,
    nested,
    plain,
    snapshot,
    train,
    weights,
)

import ranvier as rv
from ranvier import ir
from ranvier.component import Component, Rows, Setting, Slot
from ranvier.functions.distributions import Distribution
from ranvier.graph import conditions
from ranvier.graph.matrices import Initializer
from ranvier.storage import container
from ranvier.storage.kinds import Kinds
from ranvier.storage.reading import CHECKPOINT
from ranvier.training.curves import CurveLog
from ranvier.training.history import Retained

NUMPY = rv.ExecutionMode.Python


@pytest.fixture
def restored(tmp_path):
    return lambda net: rv.restore(net.checkpoint(tmp_path / "a checkpoint é"))


def assert_go_on_alike(net, twin):
    assert snapshot(twin) == snapshot(net)
    for each in (net, twin):
        train(each, 3, execution_mode=NUMPY).run(data(each)["inputs"], execution_mode=NUMPY)
    assert snapshot(twin) == snapshot(net)


def go_on(folder):
    for path in Path(folder).glob("*.checkpoint"):
        net = rv.restore(path)
        train(net, 10, execution_mode=net.last_execution_mode)
        path.with_suffix(".seen").write_bytes(pickle.dumps(snapshot(net)))


def test_twenty_steps_equal_ten_and_ten_more_in_a_new_process(tmp_path):
    """The checkpoint is written from a callback, in the middle of the third epoch."""
    cases = [(name, NUMPY) for name in NETWORKS]
    cases += [("plain", rv.ExecutionMode.PyTorch), ("plain", rv.ExecutionMode.LLVMRun)]
    expected = {}
    for number, (name, mode) in enumerate(cases):
        net, path = NETWORKS[name](), tmp_path / f"{number}.checkpoint"
        steps = iter(range(1, 21))

        def keep(net=net, path=path, steps=steps):
            if next(steps) == 10:
                net.checkpoint(path)

        expected[path] = snapshot(train(net, 20, execution_mode=mode, call_after_minibatch=keep))
    run_in_child(go_on, tmp_path)
    for path, seen in expected.items():
        assert pickle.loads(path.with_suffix(".seen").read_bytes()) == seen


def restore_and_train(path):
    train(rv.restore(path), 1)
    print(*{"torch", "matplotlib", "graphviz"} & sys.modules.keys())


def test_restoring_does_not_load_torch(tmp_path):
    assert run_in_child(restore_and_train, plain().checkpoint(tmp_path / "c")).split() == []


@pytest.mark.parametrize("build", NETWORKS.values())
def test_a_network_that_never_ran_and_has_no_seed_is_the_same_network(build, restored, tmp_path):
    net = build()
    twin = restored(net)
    first, second = (each.checkpoint(tmp_path / "again").read_bytes() for each in (net, twin))
    assert first == second
    assert_go_on_alike(net, twin)


# Caches, what only a constructor reads, and what a composition remembers of its files.
_NOT_STORED = {
    *(
        "serial",
        "recent",
        "_alone",
        "_hosts",
        "_built",
        "loan",
        "_structure",
        "_derived",
        "_targets",
    ),
    *(
        "sources",
        "asks_for_all",
        "default_allocation",
        "_given",
        "default_projection_matrix",
        "what",
    ),
    *("_version", "_names", "calls", "_edits"),
    *("last_saved_weights", "last_loaded_weights"),
}


def held(value, path=()):
    """Everything that an object holds, by its path, with other components as their names."""
    is_ours = type(value).__module__.startswith("ranvier.") and type(value).__eq__ is object.__eq__
    if isinstance(value, Retained):
        return held(value.by_step(), path)
    if isinstance(value, CurveLog):
        return held(value.arrays(), path)
    if isinstance(value, Rows):
        return {path: value.array().tolist()}
    if isinstance(value, np.ndarray):
        return {path: (value.dtype, value.tolist())}
    if isinstance(value, set):
        return {path: sorted(map(repr, value))}
    if isinstance(value, list | tuple):
        parts = dict(enumerate(value))
    elif isinstance(value, dict):
        parts = {key: item for key, item in value.items() if not isinstance(key, rv.Scheduler)}
    elif is_ours and not (path and isinstance(value, Component)):
        listed = {name: getattr(value, name) for name in getattr(value, "checkpointed", ())}
        parts = {name: x for name, x in (vars(value) | listed).items() if name not in _NOT_STORED}
    else:
        return {path: value if isinstance(value, int | float) else repr(value)}
    return {p: x for key, part in parts.items() for p, x in held(part, (*path, str(key))).items()}


@pytest.mark.parametrize("build", [plain, nested, controlled, models])
def test_no_attribute_is_lost(build, restored):
    net = train(build(seed=3), 1, execution_mode=NUMPY)
    twin = restored(net)

    def parts(network):
        for member in network.lineage:
            yield member
            if isinstance(member, rv.Mechanism):
                yield from (*member.input_ports, *member.output_ports)

    for own, other in zip(parts(net.network), parts(twin.network), strict=True):
        assert type(other) is type(own)
        assert held(other) == held(own)


def test_every_context_comes_back_with_the_one_last_used(restored):
    net = nested()
    for context in ("a", ("subject", 2), 7):
        train(net, 2, execution_mode=NUMPY, context=context)
    net.nodes["out"].function.parameters.gain.set(2.0, "a")
    net.nodes["inner"].run([[1, 2, 3]], execution_mode=NUMPY, context="alone")
    twin = restored(net)
    assert twin.most_recent_context.execution_id == 7
    assert twin.nodes["inner"].most_recent_context.execution_id == "alone"
    assert snapshot(twin) == snapshot(net)
    for context in ("a", ("subject", 2), None):
        for each in (net, twin):
            train(each, 1, execution_mode=NUMPY, context=context)
        assert snapshot(twin) == snapshot(net)


def test_contexts_that_objects_select_get_names(restored):
    net = plain()
    for context in (rv.Composition(name="other"), rv.Context()):
        train(net, 1, execution_mode=NUMPY, context=context)
    assert list(restored(net).states) == ["other", "context 2"]


def test_a_nested_network_keeps_what_it_learned_inside_another(restored):
    outer = train(nested(seed=1), 2, execution_mode=NUMPY)
    inner = outer.nodes["inner"]
    found, expected = weights(restored(inner), "nested"), weights(inner)
    assert {k: m.tolist() for k, m in found.items()} == {k: m.tolist() for k, m in expected.items()}


def test_data_may_be_keyed_by_the_nodes_of_the_original(restored):
    net = plain()
    twin = restored(net)
    for each in (net, twin):
        each.learn(**data(net), execution_mode=NUMPY)
    assert snapshot(twin) == snapshot(net)


@pytest.mark.parametrize("build", NETWORKS.values())
def test_writing_a_checkpoint_leaves_the_lowered_network_in_use(build, tmp_path):
    net = build()
    network = net.network
    net.checkpoint(tmp_path / "c")
    assert net.network is network


def test_weights_edited_in_place_are_kept(restored):
    net = plain()
    net.projections["first"].matrix.base[0, 0] = 42.0
    assert restored(net).projections["first"].matrix.base[0, 0] == 42.0


def test_removed_members_leave_the_random_streams_of_the_rest_alone(restored):
    net = plain()
    extra, late = layer("extra", 2), layer("late", 2, noise=rv.UniformDist())
    net.add_linear_processing_pathway([net.nodes["hidden"], link(), extra])
    net.run(data(net)["inputs"], execution_mode=NUMPY)
    net.add_linear_processing_pathway([net.nodes["in"], link(), late, link(), net.nodes["out"]])
    net.remove_node(extra)
    assert_go_on_alike(net, restored(net))


def test_a_restored_network_can_be_edited(restored):
    net = rv.AutodiffComposition([rv.TransferMechanism(), link(), rv.TransferMechanism()], seed=0)
    twin = restored(net)
    for each in (net, twin):
        each.add_linear_processing_pathway([each.nodes[1], link(), rv.TransferMechanism()])
    assert twin.nodes.names == net.nodes.names
    assert snapshot(twin) == snapshot(net)


def test_teachers_and_target_handles_come_back(restored):
    first, teacher, out = layer("in", 3), layer("teacher", 2), layer("out", 2)
    net = rv.AutodiffComposition(
        [[first, link(), out], [first, link(learnable=False), teacher]], targets=[(out, teacher)]
    )
    twin = restored(net)
    for each in (net, twin):
        each.learn(data(each)["inputs"], execution_mode=NUMPY)
    assert snapshot(twin) == snapshot(net)
    (pathway,) = restored(controlled()).pathways
    assert (pathway.name, pathway.target.name) == ("taught", "TARGET for out")


def test_every_function_of_ranvier_is_stored_by_name(restored):
    skipped = {"Function", "Chain", "UserDefinedFunction", "Scaled", "Distribution"}
    checked = 0
    for name, cls in Kinds(rv.Function)._classes.items():
        try:
            mechanism = rv.ProcessingMechanism(input_shapes=3, function=cls())
        except (TypeError, ValueError, AttributeError, NotImplementedError):
            continue  # It is abstract, or needs arguments or several ports.
        if name in skipped or "." in name:
            continue
        net = rv.Composition([mechanism])
        twin = restored(net)
        assert type(twin.nodes[0].function) is cls
        results = [each.run([[0.1, 0.5, 0.9]], execution_mode=NUMPY) for each in (net, twin)]
        np.testing.assert_array_equal(*results, err_msg=name)
        checked += 1
    assert checked > 20


def test_every_condition_comes_back(restored):
    a, b = layer("a", 2), layer("b", 2)
    net = rv.Composition([a, b])
    kinds = [getattr(rv, name) for name in conditions.counts.__all__]
    on_time = [cls for cls in kinds if [*inspect.signature(cls).parameters] == ["n", "time_scale"]]
    counting = [cls(2, scale) for cls in on_time for scale in (None, rv.TimeScale.LIFE)]
    counting += [rv.AtRunStart(), rv.JustRan(a), rv.NWhen(rv.Not(rv.WhenFinished(a)), 2)]
    counting += [rv.AfterNCallsCombined(a, b, n=3, time_scale=rv.TimeScale.RUN)]
    counting += [rv.Threshold(a, "num_executions", 2, ">", rv.TimeScale.RUN), rv.WhenFinishedAny()]
    net.scheduler.add_condition(b, rv.BeforeNode(a, subject_senders={a: "discard"}))
    net.termination_processing = {rv.TimeScale.RUN: rv.AfterNTrials(3)}
    net.scheduler.add_condition(
        b,
        rv.Any(
            *counting,
            *(rv.Always(), rv.Never(), rv.AtTrialStart(), rv.AllHaveRun(a), rv.AfterNCalls(a, 1)),
            rv.Threshold(a, rv.VALUE, 0.5, "==", indices=(0, 1), atol=0.1),
            rv.Threshold(a.function, rv.GAIN, 2, ">"),
        ),
    )
    twin = restored(net)
    assert repr(twin.scheduler.conditions) == repr(net.scheduler.conditions)
    assert repr(twin.scheduler.consideration_queue) == repr([{b}, {a}])
    assert twin.termination_processing == net.termination_processing


def test_a_numpy_loss_works_at_other_minibatch_sizes(restored):
    net = custom()
    twin = restored(net)
    for each in (net, twin):
        each.learn(**data(each), minibatch_size=7, execution_mode=NUMPY)
    assert snapshot(twin) == snapshot(net)
    with pytest.raises(rv.TraceError, match=r"never traced for the shapes \(77, 2\).*again"):
        twin.learn(**data(twin), num_trials=77, minibatch_size=77, execution_mode=NUMPY)


def test_a_torch_loss_is_given_again(restored):
    import torch

    net = train(plain(loss_spec=torch.nn.HuberLoss()), 2)
    twin = restored(net)
    with pytest.raises(rv.TraceError, match=r"'HuberLoss'.*assign the function again"):
        train(twin, 1)
    twin.loss_spec = torch.nn.HuberLoss()
    assert snapshot(train(twin, 3)) == snapshot(train(net, 3))

    net = rv.Composition()
    net.add_backpropagation_learning_pathway([layer("a", 2), layer("b", 2)], 0.1, torch.nn.L1Loss())
    with pytest.raises(rv.FileError, match="L1Loss, which cannot be traced"):
        restored(net)


class Shaken(rv.Function):
    """Draws afresh while learning, and otherwise the same in every trial."""

    def apply(self, x, scope):
        key = scope.key() if scope.is_learning else scope.lasting_key()
        return x + ir.random.normal(key, x.shape)


class Coin(Distribution):
    def apply(self, x, scope):
        return (ir.random.uniform(scope.key(), x.shape) > 0.5) * 1.0


class Sharp(rv.SoftMax):
    def formula(self, x, gain):
        return super().formula(x, gain)


class Ramp(Initializer):
    def draw(self, rows, columns, generator):
        return generator.random((rows, 1)) * np.arange(columns)


def test_classes_of_the_user_are_stored_as_what_they_compute(restored):
    pathway = [
        layer("in", 3, [Shaken, Softsign], noise=Coin),
        rv.MappingProjection(matrix=Ramp(), transformation=Shaken),
        layer("out", 2, Sharp(gain=2)),
    ]
    net = rv.AutodiffComposition(pathway, loss_spec=rv.Loss.CROSS_ENTROPY, seed=0)
    twin = restored(restored(net))
    assert_go_on_alike(net, twin)
    for each in (net, twin):
        each.nodes["in"].function[1].power = 3.0
    assert_go_on_alike(net, twin)
    with pytest.raises(rv.SettingError, match="at least 0"):
        twin.nodes["in"].function[1].power = -1


class Counting(rv.ProcessingMechanism):
    """Adds a step to its value at each execution."""

    step = rv.Parameter(1.0)
    is_doubled = Setting(rv.checks.flag)
    checkpointed = ("notes",)

    def __init__(self, name, partner):
        super().__init__(input_shapes=2, name=name)
        self.step, self.is_doubled = 0.25, True
        self.notes = {"partner": partner, "sizes": (1, np.inf), "table": np.eye(2)}

    def respond(self, variable, scope):
        count = scope.read(Slot(self, "count")) + scope.parameter(self, "step")
        scope.write(Slot(self, "count"), count)
        return [variable[0] + count * (1 + self.is_doubled)]


def test_a_mechanism_of_the_user_is_stored_once_it_is_registered(restored, tmp_path, monkeypatch):
    first = layer("in", 3)
    net = rv.AutodiffComposition([first, link(), Counting("out", first)])
    with pytest.raises(rv.FileError, match=r"register its class with ranvier\.storable"):
        restored(net)
    rv.storable("tests.Counting")(Counting)
    twin = restored(train(net, 2, execution_mode=NUMPY))
    notes = twin.nodes["out"].notes
    assert notes["partner"] is twin.nodes["in"]
    assert (notes["sizes"], notes["table"].tolist()) == ((1, np.inf), [[1, 0], [0, 1]])
    assert_go_on_alike(net, twin)
    with pytest.raises(rv.SettingError, match="already stands for"):
        rv.storable("tests.Counting")(Shaken)
    path = net.checkpoint(tmp_path / "c")
    monkeypatch.setattr("ranvier.storage.kinds._REGISTERED", {})
    with pytest.raises(rv.FileError, match=r"'tests\.Counting'; import the module"):
        rv.restore(path)


def test_a_subclass_that_only_builds_comes_back_as_its_base(restored):
    class Perceptron(rv.AutodiffComposition):
        def __init__(self):
            super().__init__([layer("in", 3), link(), layer("out", 2)])

    net = Perceptron()
    twin = restored(net)
    assert type(twin) is rv.AutodiffComposition
    assert_go_on_alike(net, twin)


class Sometimes(rv.Condition):
    def holds(self, clock, owner):
        return True


@pytest.mark.parametrize(
    ("condition", "message"),
    [(Sometimes(), "is code"), (rv.EveryNCalls(layer("away", 1), 1), "'away', which is not part")],
)
def test_what_cannot_be_stored_leaves_the_old_file(tmp_path, condition, message):
    net = plain()
    old = net.checkpoint(tmp_path / "c").read_bytes()
    net.scheduler.add_condition(net.nodes["out"], condition)
    with pytest.raises(rv.FileError, match=message):
        net.checkpoint(tmp_path / "c")
    assert (tmp_path / "c").read_bytes() == old


def test_what_is_no_checkpoint_is_named_as_such(tmp_path):
    whole = plain().checkpoint(tmp_path / "whole").read_bytes()
    files = {
        whole[:-8]: "truncated",
        whole[:-1] + b"\x7f": "do not match their checksum",
        whole.replace(b"hidden", b"hiddem"): "do not match their checksum",
        b"": "is empty",
        b"name,value\n1,2\n": "not in the safetensors format",
        b"PK\x03\x04 and so on": r"use a composition's load\(\)",
        (1 << 40).to_bytes(8, "little") + b"{}": "too large",
        safetensors.numpy.save({"w": np.eye(2)}): "has no 'ranvier.checkpoint'",
        safetensors.numpy.save({}, {CHECKPOINT.key: json.dumps({"version": 9})}): "version 9",
    }
    for content, message in files.items():
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(rv.FileError, match=message):
            rv.restore(tmp_path / "bad")
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(CHECKPOINT.most_bytes + 1)
    for name, message in {"huge": "too large", "absent": "No such file", ".": "directory"}.items():
        with pytest.raises(rv.FileError, match=message):
            rv.restore(tmp_path / name)


def test_a_name_in_a_file_imports_nothing(tmp_path):
    path = plain().checkpoint(tmp_path / "c")
    _, content, arrays = container.read(path)
    content["mechanisms"][0]["function"]["kind"] = "tabnanny.check"
    container.write(path, content, arrays)
    with pytest.raises(rv.FileError, match=r"unknown kind 'tabnanny\.check'"):
        rv.restore(path)
    assert "tabnanny" not in sys.modules


def test_state_of_the_wrong_shape_is_refused(tmp_path):
    path = train(plain(), 1, execution_mode=NUMPY).checkpoint(tmp_path / "c")
    _, content, arrays = container.read(path)
    name = content["compositions"][0]["contexts"][0]["optimizers"][0]["state"]["m"]
    arrays[name] = arrays[name][:1]
    container.write(path, content, arrays)
    with pytest.raises(rv.FileError, match=r"optimizer m .*, not float of shape \(3, 5\)"):
        rv.restore(path)


def test_nesting_past_the_limit_is_refused(tmp_path):
    net = layer("deep", 1)
    for _ in range(65):
        net = rv.Composition([net])
    assert len(rv.restore(net.nodes[0].checkpoint(tmp_path / "c")).network.graphs) == 64
    with pytest.raises(rv.FileError, match="the limit is 64"):
        net.checkpoint(tmp_path / "c")
