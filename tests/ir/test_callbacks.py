"""Python that cannot be traced runs once for each execution, in order, and in no other case."""

import copy
import logging
import math
import pickle
import random
import warnings

import numpy as np
import pytest

import ranvier as rv
from ranvier import ir
from ranvier.component import evaluate
from ranvier.component.python import PythonCall

T, PYTHON = rv.TransferMechanism, rv.ExecutionMode.Python
X = np.random.default_rng(0).normal(size=(8, 2))

log = logging.getLogger(__name__)
"""Code that calls ``np.log`` does not use this."""

pytestmark = pytest.mark.filterwarnings("ignore:.*slower than native code")


@pytest.fixture(params=[PYTHON, rv.ExecutionMode.PyTorch], ids=lambda mode: mode.name)
def mode(request):
    """The modes that can call Python."""
    return request.param


def recorder(log, label=None):
    def record(x):
        log.append(label or x.ravel().tolist())
        return x

    return record


def branching(x):
    return x * 2 if x.sum() > 0 else -x


@pytest.mark.parametrize(
    "function",
    [branching, lambda x: [math.erf(x[0, 0]), max(x[0])], lambda x: np.linalg.pinv(x).T],
)
def test_code_that_cannot_be_traced_runs(function, mode):
    net = rv.Composition([T(input_shapes=2, function=function)])
    net.run(X, execution_mode=mode)
    wanted = [np.ravel(function(x[None])) for x in X]
    np.testing.assert_allclose(np.reshape(net.results, X.shape), wanted)


def test_the_mode_is_chosen_and_explained_once():
    net = rv.Composition([T(input_shapes=2, function=branching, name="unit")])
    with pytest.raises(rv.ModeError, match=r"'branching' in .*'unit'.*`if`"):
        net.run(X, execution_mode=rv.ExecutionMode.LLVMRun)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        net.run(X)
        net.add_node(T(input_shapes=2))
        net.run({"unit": X})
    assert [(w.filename, "'branching'" in str(w.message)) for w in caught] == [(__file__, True)]


def test_calls_come_in_order_and_only_when_their_node_executes(mode):
    log = []
    a, b, c = (T(function=recorder(log, label)) for label in "abc")
    net = rv.Composition([a, b, c])
    net.scheduler.add_condition_set({b: rv.EveryNCalls(a, 2), c: rv.AfterTrial(0)})
    ending = {rv.TimeScale.TRIAL: rv.AfterNCalls(b, 1)}
    assert b.value == 0
    net.run([[1.0], [1.0]], termination_processing=ending, execution_mode=mode)
    b.reset()
    assert "".join(log) == "aab" + "acab"


def test_equal_calls_are_not_merged_nor_unused_ones_dropped(mode):
    log = []
    function = rv.UserDefinedFunction(recorder(log))
    net = rv.Composition([T(function=[function, function, lambda x: np.zeros(1), rv.SoftMax()])])
    net.run(np.ones((3, 1)), execution_mode=mode)
    assert log == [[1.0]] * 6


def test_a_port_calls_once_for_all_its_receivers():
    log = []
    source = T(output_ports=[{rv.FUNCTION: recorder(log)}])
    net = rv.Composition(pathways=[[source, T()], [source, T()]])
    net.run([[1.0], [2.0]])
    assert source.output_port.value == 2
    assert log == [[1.0], [2.0]]


class Counter:
    def __init__(self):
        self.count = 0

    def __call__(self, x):
        self.count += 1
        return x + self.count


def test_state_in_an_object_counts_executions_alone():
    net = rv.Composition([T(function=Counter())])
    net.run(np.zeros((3, 1)))
    assert net.results.ravel().tolist() == [1, 2, 3]
    twin = pickle.loads(pickle.dumps(net))
    assert twin.run([0.0]) == 4


@pytest.mark.parametrize("kind", ["global", "generator", "module"])
def test_draws_are_those_of_the_generator(kind):
    def make():
        np.random.seed(1)
        random.seed(1)
        rng = np.random.default_rng(1)
        return {"global": np.random.normal, "generator": rng.normal, "module": random.random}[kind]

    draw = make()
    net = rv.Composition([T(function=lambda x: x + draw())])
    net.run(np.zeros((3, 1)))
    draw = make()
    assert net.results.ravel().tolist() == [draw() for _ in range(3)]


def test_an_argument_that_it_changes():
    log = []
    function = rv.UserDefinedFunction(lambda x, log: log.append(x[0, 0]) or x, log=log)
    rv.Composition([T(function=function)]).run([[1.0], [2.0]])
    assert log == [1, 2]


def test_code_that_only_reads_its_surroundings_stays_native():
    table = np.array([2.0])
    net = rv.Composition([T(function=[lambda x: np.log(x) * table, np.tanh, np.cumsum])])
    assert net.run([1.0], execution_mode=rv.ExecutionMode.LLVMRun) == 0


def test_printing(capsys):
    def shown(x):
        print(x[0, 0])
        return x

    rv.Composition([T(function=shown)]).run([[1.0], [2.0]])
    assert capsys.readouterr().out == "1.0\n2.0\n"


def test_other_mechanisms_are_seen_as_they_are_within_the_trial():
    first = T(function=rv.Linear(slope=10))
    net = rv.Composition([first, T(function=lambda x: x + first.value)])
    net.run([[1.0], [2.0]])
    assert net.results.ravel().tolist() == [20, 40]


def test_an_error_leaves_the_last_whole_trial():
    net = rv.Composition([T(function=lambda x: math.sqrt(x[0, 0]), name="root")])
    with pytest.raises(ValueError, match="'root'"):
        net.run([[1.0], [4.0], [9.0], [-1.0]])
    assert net.results.ravel().tolist() == [1, 2, 3]


def test_results_must_keep_their_shape():
    with pytest.raises(rv.TraceError, match="same shapes"):
        rv.Composition([T(input_shapes=2, function=lambda x: x[x >= 0])]).run([1, -1])


def learner(first=None, hidden=None):
    nodes = [
        T(input_shapes=2, function=first),
        rv.MappingProjection(matrix=[[0.1, 0.2], [0.3, -0.4]], name="weights"),
        rv.RecurrentTransferMechanism(input_shapes=2, function=hidden, hetero=0.2),
    ]
    return rv.AutodiffComposition(nodes, learning_rate=0.1)


def losses(net, mode=None):
    net.learn(X, X[::-1], minibatch_size=3, execution_mode=mode)
    return net.torch_losses


def test_learning_calls_once_a_trial_and_keeps_the_gradient_of_a_formula(mode):
    log = []

    def squash(x):
        log.append(None)
        return np.tanh(x)

    net = learner(recorder(log), squash)
    np.testing.assert_allclose(losses(net, mode), losses(learner(None, rv.Tanh), mode))
    assert log == [entry for x in X for entry in (x.tolist(), None)]


def test_a_gradient_is_refused_unless_it_is_given():
    def rectify(x):
        return [[max(unit, 0) for unit in x[0]]]

    with pytest.raises(rv.GradientError, match=r"'rectify'.*backward"):
        losses(learner(hidden=rectify))
    function = rv.UserDefinedFunction(rectify, backward=lambda grad, x: grad * (x > 0))
    np.testing.assert_allclose(losses(learner(hidden=function)), losses(learner(hidden=rv.ReLU)))


def test_the_gradient_of_a_formula_that_changes_is_refused():
    log = []

    def changing(x):
        log.append(None)
        return x if len(log) < 5 else x * 2

    with pytest.raises(rv.GradientError, match="'changing'"):
        losses(learner(hidden=changing))


def test_sweeps_and_copies_call_back_too():
    net = learner(branching)
    runs = net.sweep(X, X[::-1], minibatch_size=3, learning_rate=[0.1, 0.2])
    twin = copy.deepcopy(net)
    losses(twin)
    np.testing.assert_allclose(
        runs[0].projections["weights"].matrix.base, twin.projections["weights"].matrix.base
    )


def test_a_checkpoint_keeps_all_but_the_code(tmp_path):
    net = rv.Composition([T(input_shapes=2, function=branching, name="unit")])
    net.run(X)
    net.checkpoint(tmp_path / "net.checkpoint")
    restored = rv.restore(tmp_path / "net.checkpoint")
    with pytest.raises(rv.TraceError, match="assign the function again"):
        restored.run(X)
    restored.nodes["unit"].function = branching
    np.testing.assert_array_equal(restored.run(X), net.run(X))


def test_a_torch_module_is_refused():
    with pytest.raises(rv.ModeError, match="'branching'"):
        learner(branching).to_torch()


def test_a_call_waits_for_its_flag():
    log = []
    call = PythonCall(lambda x: [log.append(float(x)) or True], [ir.Type((), ir.Kind.BOOL)], "", "")

    def formula(scope, xs):
        return [call(scope, [x], when=x > 0)[0] for x in xs]

    state = T().state_in()
    results, _ = evaluate(formula, state, [np.array(x) for x in (1.0, -1.0, 2.0)])
    assert (results, log) == ([True, False, True], [1, 2])
