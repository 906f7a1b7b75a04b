"""Bad input gets one of ranvier's errors, which says why, and changes nothing."""

import contextlib
import inspect
from pathlib import Path

import numpy as np
import pytest
import torch
from support.networks import START, T, X, by_torch, chain, close, integrator, layer

import ranvier as rv
from ranvier import rules
from ranvier.compatibility import ABSENT_ARGUMENTS, OLD_ARGUMENTS

JUNK = [
    object(),
    "?",
    -1,
    float("nan"),
    1j,
    [[], [[1]]],
    ("?", "?"),
    {"?": {}},
    np.zeros((2, 0)),
    np.ones(2),
    int,
]

CLASSES = [
    *(rv.ProcessingMechanism, rv.TransferMechanism, rv.RecurrentTransferMechanism),
    *(rv.MappingProjection, rv.InputPort, rv.OutputPort, rv.Composition, rv.AutodiffComposition),
    *(rv.Logistic, rv.SoftMax, rv.LinearCombination, rv.RandomMatrix, rv.KaimingMatrix),
]

# Each is a function or a class, with the arguments that make it work.
CALLS = {
    **{kind.__name__: lambda c, kind=kind: (kind, {}) for kind in CLASSES},
    "ControlMechanism": lambda c: (rv.ControlMechanism, {"control_signals": (rv.GAIN, c.hidden)}),
    "ControlSignal": lambda c: (rv.ControlSignal, {"modulates": (rv.GAIN, c.hidden)}),
    "EveryNCalls": lambda c: (rv.EveryNCalls, {"dependency": c.first, "n": 1}),
    "Threshold": lambda c: (
        rv.Threshold,
        {"dependency": c.last, "parameter": "value", "threshold": 0, "comparator": "<"},
    ),
    "run": lambda c: (c.net.run, {"execution_mode": "Python"}),
    "learn": lambda c: (
        c.net.learn,
        {"inputs": X[:1], "targets": T[:1], "execution_mode": "Python"},
    ),
    "reset": lambda c: (c.net.reset, {}),
    "add_nodes": lambda c: (c.net.add_nodes, {"nodes": [layer()]}),
    "add_projection": lambda c: (c.net.add_projection, {"sender": c.first, "receiver": c.last}),
    "add_projections": lambda c: (c.net.add_projections, {}),
    "add_pathway": lambda c: (
        c.net.add_backpropagation_learning_pathway,
        {"pathway": [c.first, c.last]},
    ),
    "remove_projection": lambda c: (c.net.remove_projection, {}),
    "remove_nodes": lambda c: (c.net.remove_nodes, {}),
    "exclude_node_roles": lambda c: (c.net.exclude_node_roles, {"node": c.last, "roles": []}),
    "add_condition": lambda c: (
        c.net.scheduler.add_condition,
        {"owner": c.last, "condition": rv.Always()},
    ),
    "add_condition_set": lambda c: (c.net.scheduler.add_condition_set, {}),
    "execute": lambda c: (c.hidden.execute, {}),
    "set": lambda c: (c.hidden.parameters.noise.set, {"value": 1}),
    "set_log_conditions": lambda c: (c.hidden.set_log_conditions, {"items": rv.VALUE}),
    "nparray": lambda c: (c.hidden.log.nparray, {}),
}


@pytest.mark.parametrize("name", CALLS)
def test_junk_in_any_argument_is_refused_with_an_error_of_ours(name):
    escaped, refused = {}, 0
    for argument in inspect.signature(CALLS[name](chain())[0]).parameters:
        function, sound = CALLS[name](chain())
        for junk in JUNK:
            try:
                function(**{**sound, argument: junk})
            except rv.RanvierError:
                refused += 1
            except Exception as error:
                escaped[argument] = f"{junk!r} gives {error!r}"
    assert not escaped
    assert refused


def endless(built):
    built.net.scheduler.add_condition(built.last, rv.Never())
    built.run()


def two_overrides(built):
    for _ in range(2):
        signal = rv.ControlSignal((rv.GAIN, built.hidden), rv.OVERRIDE)
        built.net.add_node(rv.ControlMechanism(control_signals=signal))
    built.run()


MISTAKES = {
    "Did you mean 'learning_rate'": lambda c: rv.AutodiffComposition(learning_rte=1),
    "Did you mean 'epochs'": lambda c: c.learn(epoch=2),
    "Did you mean 'gain'": lambda c: rv.Logistic(gian=2),
    "Did you mean 'adam'": lambda c: chain(optimizer_type="adan"),
    "does not support PsyNeuLink's animate": lambda c: c.run(animate=True),
    "both input_shapes= and its older spelling": lambda c: layer(2, size=2),
    "needs targets": lambda c: c.net.learn({c.first: X}),
    "takes no inputs": lambda c: c.net.run({c.hidden: np.ones(4)}),
    "is not in AutodiffComposition": lambda c: c.net.run({layer(2): X}),
    "takes no targets": lambda c: c.net.learn({c.first: X}, {c.hidden: np.ones(4)}),
    "given inputs twice": lambda c: c.net.run({c.first: X, c.first.input_port: X + 1}),
    "only 5 trials": lambda c: c.learn(minibatch_size=6),
    "no effect without patience": lambda c: c.learn(min_delta=0.1),
    "not a projection of": lambda c: c.learn(learning_rate={rv.MappingProjection(): 1}),
    "needs num_trials": lambda c: c.net.learn(lambda number: {}),
    "takes one trial": lambda c: c.net.execute(X),
    "enable_learning=False": lambda c: chain(enable_learning=False).learn(),
    "nothing to train": lambda c: rv.Composition([layer()]).learn([1], [1]),
    "has no mechanisms": lambda c: rv.Composition().run(),
    "transpose it": lambda c: c.links[0].parameters.matrix.set(START[0].T),
    "which is square": lambda c: rv.Composition([layer(2), rv.IDENTITY_MATRIX, layer(3)]),
    "a 2-d array": lambda c: rv.MappingProjection(matrix=[[[1, 2]]]),
    "at most 16777216": lambda c: layer(10**12),
    "the limit is": lambda c: rv.Composition([layer(10**5), layer(10**5)]),
    "from 0 to 1": lambda c: integrator(rate=2),
    "one for each unit": lambda c: layer(3, rv.Logistic(gain=[1, 2])),
    "which it is or holds": lambda c: c.net.add_node(rv.Composition([c.net])),
    "between the same ports": lambda c: c.net.add_projection(START[0] + 1, c.first, c.hidden),
    "np.fft|fft": lambda c: layer(2, lambda x: np.fft.fft(x)),
    "limit of 10000 passes.*never ran": endless,
    "overridden by both": two_overrides,
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_explained_and_changes_no_weight(cause):
    built = chain()
    with pytest.raises(rv.RanvierError, match=cause):
        MISTAKES[cause](built)
    close([link.matrix.base for link in built.links], START)
    assert len(built.net.results) == 0


def test_an_edit_that_fails_is_undone_whole():
    built, a, b = chain(), layer(3), layer(2)
    net, free = built.net, rv.MappingProjection()
    before = net.nodes.names, net.projections.names, len(net.pathways)
    sound = ([built.last, free, a], rv.BackPropagation)
    with pytest.raises(rv.SettingError, match="must have the shape"):
        net.add_pathways([sound, [a, np.ones((9, 9)), b]])
    assert (net.nodes.names, net.projections.names, len(net.pathways)) == before
    assert built.last.efferents == []
    built.learn()
    close(built.weights(), by_torch().weights)
    assert rv.Composition([b, free, a]).run([1, 2]).tolist() == [[3, 3, 3]]


def test_a_trial_that_never_ends_keeps_the_trials_before_it(mode):
    node = integrator()
    ending = {rv.TimeScale.TRIAL: rv.All(rv.AllHaveRun(), rv.Threshold(node, rv.VALUE, 0.8, ">"))}
    net = rv.Composition([node], termination_processing=ending)
    net.scheduler.max_passes = 20
    with pytest.raises(rv.CompositionError, match="limit of 20 passes"):
        net.run({node: [1, 0, 1]}, execution_mode=mode)
    close(net.results, [[[0.875]]])
    close(node.value, [[0.875]])


def test_a_call_that_cannot_compile_changes_no_log_or_state():
    node = integrator()
    net = rv.Composition([node])
    net.run({node: 2})
    stranger = {rv.TimeScale.TRIAL: rv.AfterNCalls(layer(), 1)}
    with contextlib.suppress(rv.CompositionError):
        net.run(termination_processing=stranger, reset_stateful_functions_to={node: 9})
    with pytest.raises(rv.DataError):
        net.run({node: np.nan}, log=True)
    assert node.value.item() == 1
    assert not node.logged_items


@pytest.mark.parametrize(
    "owner", [rv, layer(), rv.Logistic(), rv.Composition(), rv.Composition().scheduler], ids=type
)
def test_a_name_that_ranvier_lacks_points_to_the_porting_guide(owner):
    with pytest.raises(AttributeError, match=r"docs/porting\.md"):
        _ = owner.as_mdf_model


def test_an_absent_argument_is_accepted_at_its_default():
    built = chain(prefs=None, allow_probes=True)
    built.learn(clamp_input="soft_clamp", skip_initialization=False)
    close(built.weights(), by_torch().weights)


@pytest.mark.parametrize("name", [*ABSENT_ARGUMENTS, *OLD_ARGUMENTS])
def test_the_porting_guide_lists_the_argument(name):
    assert f"`{name}`" in (Path(__file__).parents[2] / "docs" / "porting.md").read_text("utf-8")


def test_older_spellings():
    hidden = rv.TransferMechanism(size=4, function=rv.Tanh)
    built = chain(hidden, disable_cuda=True, force_no_retain_graph=True, disable_learning=True)
    net = built.net
    net.disable_learning, net.retain_torch_trained_outputs = False, rv.EPOCH
    built.learn(optimizer_params={built.links[0]: 0.9})
    wanted = by_torch(rates=(0.9, 0.3))
    close(net.losses, wanted.losses[:, None])
    close(net.parameters.losses.get(net), wanted.losses[:, None])
    close(np.ravel(net.torch_trained_outputs), wanted.outputs[-1])


@pytest.mark.parametrize("function", [torch.nn.Tanh(), torch.nn.Tanh, torch.tanh])
def test_a_function_from_torch_is_refused_with_what_to_use(function):
    with pytest.raises(rv.SettingError, match=r"such as rv\.Tanh"):
        rv.TransferMechanism(function=function)


@pytest.mark.parametrize("optimizer", [rules.adam, torch.optim.Adam, lambda param, grad: param])
def test_an_optimizer_that_is_not_yet_a_rule_is_refused_with_how_to_make_one(optimizer):
    with pytest.raises(rv.SettingError, match=r"such as rules\.adam\(\), rules\.Rule"):
        rv.AutodiffComposition(optimizer_type=optimizer)
