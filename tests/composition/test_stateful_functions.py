"""Functions from outside the package that keep state or loop, in every mode and driver."""

import copy

import numpy as np
import pytest
import torch

import ranvier as rv
from ranvier import ir
from ranvier.errors import CompositionError, FileError, GradientError, SettingError

X = np.random.default_rng(0).normal(size=(6, 2))
T = np.random.default_rng(1).random((6, 2))
W = np.array([[0.5, -0.3], [0.2, 0.8]])


@rv.storable("tests.Accumulator")
class Accumulator(rv.StatefulFunction):
    rate = rv.Parameter(1.0)
    initializer = rv.Parameter(0.0)
    total = rv.StateVariable("initializer")

    @rv.StateVariable
    def count(self, shape, **parameters):
        return 0

    def step(self, x, scope):
        scope.set_state(self, "count", scope.state(self, "count") + 1)
        total = scope.state(self, "total") + scope.parameter(self, "rate") * x
        return scope.set_state(self, "total", total)


@rv.storable("tests.Diffusion")
class Diffusion(rv.StatefulFunction):
    """Gives where it ended and how many steps that took, and counts all steps ever."""

    threshold = rv.Parameter(1.0)
    noise = rv.Parameter(0.0)
    steps = rv.StateVariable(0.0)

    def apply_to_ports(self, ports, scope):
        return [item[None] for item in self.apply(ports[0], scope)]

    def step(self, x, scope):
        def move(scope, position, time):
            scope.set_state(self, "steps", scope.state(self, "steps") + 1)
            draw = scope.parameter(self, "noise") * ir.random.normal(scope.key(), ())
            return position + x + draw, time + 1

        def has_crossed(scope, position, _):
            return abs(position) >= scope.parameter(self, "threshold")

        position, time = scope.loop(move, [0, 0], until=has_crossed)
        return np.stack([position[0], time])


def holder(function, kind=rv.ProcessingMechanism, **options):
    node = kind(function=function, name="node", **{"input_shapes": 2, **options})
    return rv.Composition([node], seed=0), node


def learner(function):
    first, last = rv.ProcessingMechanism(input_shapes=2), holder(function)[1]
    link = rv.MappingProjection(matrix=W)
    return rv.AutodiffComposition([first, link, last], learning_rate=0.1), link


@pytest.mark.parametrize("kind", [rv.ProcessingMechanism, rv.TransferMechanism])
def test_state_lasts_over_trials_and_calls_in_its_context(mode, kind):
    net, node = holder(Accumulator(rate=2, initializer=[1, -1]), kind)
    for rows in (X[:2], X[2:]):
        net.run(rows, execution_mode=mode)
    np.testing.assert_allclose(net.results[:, 0], [1, -1] + 2 * X.cumsum(0))
    node.function.parameters.initializer.set([5, 5], "other")
    np.testing.assert_allclose(net.run(X[:1], context="other", execution_mode=mode), 5 + 2 * X[:1])
    assert [node.function.parameters.count.get(context) for context in (net, "other")] == [6, 1]


def test_each_function_of_a_list_steps_once_on_its_own_state(mode):
    twice = Accumulator()
    net, _ = holder([twice, twice, rv.SoftMax])
    net.run(X, execution_mode=mode)
    grown = np.exp(X.cumsum(0).cumsum(0))
    np.testing.assert_allclose(net.results[:, 0], grown / grown.sum(1, keepdims=True))


@pytest.mark.parametrize("widths", [[2, 2], [1, 3]])
def test_each_port_has_its_own_state(widths):
    node = holder(Accumulator, input_shapes=widths)[1]
    trial = np.split(np.arange(1.0, 5), widths[:1])
    node.execute(trial)
    assert np.concatenate(node.execute(trial)).tolist() == [2, 4, 6, 8]
    node.reset([-part for part in trial])
    assert np.concatenate(node.function.total).tolist() == [-1, -2, -3, -4]
    assert not np.concatenate(node.execute(trial)).any()


def test_state_is_reset_with_its_mechanism(mode):
    net, node = holder(Accumulator(initializer=1), input_shapes=1)
    net.run([1] * 3, reset_stateful_functions_when=rv.AtTrial(2), execution_mode=mode)
    net.run([1] * 4, sequence_length=2, execution_mode=mode)
    net.run([1], reset_stateful_functions_to={node: 7}, execution_mode=mode)
    assert net.results.ravel().tolist() == [2, 3, 2, 2, 3, 2, 3, 8]
    net.reset()
    assert (node.value, node.function.total, node.function.count) == (1, 1, 0)


def test_an_integrator_resets_its_function_too():
    options = {"input_shapes": 1, "integrator_mode": True}
    net, _ = holder(Accumulator, rv.TransferMechanism, **options)
    net.run([1] * 4, sequence_length=2)
    assert net.results.ravel().tolist() == [0.5, 1.25] * 2


def test_a_function_alone_keeps_state():
    function = Accumulator(initializer=1)
    assert function.total == 1
    assert [function([1, 2]).tolist() for _ in range(2)] == [[2, 3], [3, 5]]
    function.total = [10, 20]
    assert function([[1, 1]]).tolist() == [[11, 21]]
    function.reset(3)
    assert (function.total.tolist(), function.count) == ([3, 3], 0)
    with pytest.raises(SettingError, match="keeps state for a variable of shape"):
        function([1, 2, 3])
    assert holder(function, input_shapes=3)[0].run([[1, 2, 3]]).tolist() == [[2, 3, 4]]


def test_a_threshold_watches_state(mode):
    net, node = holder(Accumulator, input_shapes=1)
    ending = {rv.TimeScale.TRIAL: rv.Threshold(node.function, "count", 4, ">=")}
    assert net.run([2], termination_processing=ending, execution_mode=mode) == 8


def test_copies_and_checkpoints_go_on_alike(tmp_path):
    net, _ = holder([Accumulator, Diffusion(noise=0.3)], input_shapes=1)
    net.run([0.1, 0.1])
    others = [copy.deepcopy(net), rv.restore(net.checkpoint(tmp_path / "net"))]
    expected = net.run([0.1, 0.1])
    for other in others:
        assert np.array_equal(other.run([0.1, 0.1]), expected)
        assert other.nodes["node"].function[1].steps == net.results[:, 1].sum()


def test_the_gradient_flows_through_state(mode):
    net, link = learner([Accumulator(rate=0.5), rv.Logistic])
    net.learn(X, T, minibatch_size=6, execution_mode=mode)
    weights = torch.tensor(W, requires_grad=True)
    outputs = torch.sigmoid((0.5 * torch.tensor(X) @ weights).cumsum(0))
    torch.nn.functional.mse_loss(outputs, torch.tensor(T)).backward()
    np.testing.assert_allclose(link.matrix.base, W - 0.1 * weights.grad.numpy(), atol=1e-12)


def test_each_member_of_a_sweep_has_its_own_state(mode):
    starts, options = [0.0, 0.5, -1.0], {"minibatch_size": 3, "execution_mode": mode}
    runs = learner(Accumulator)[0].sweep(X, T, parameters={"node.initializer": starts}, **options)
    for member, start in zip(runs, starts, strict=True):
        alone = learner(Accumulator(initializer=start))[0]
        alone.learn(X, T, minibatch_size=3, execution_mode="Python")
        totals = [net.nodes["node"].function.total for net in (member, alone)]
        np.testing.assert_allclose(*totals, atol=1e-12)


def test_a_torch_module_keeps_and_resets_state():
    module = holder([Accumulator, Accumulator])[0].to_torch()
    for _ in range(2):
        outputs = torch.cat([module(torch.tensor(rows)) for rows in (X[:2], X[2:])])
        np.testing.assert_allclose(outputs, X.cumsum(0).cumsum(0))
        module.reset()


def test_a_loop_runs_to_its_threshold(mode):
    net, node = holder(Diffusion, input_shapes=1)
    assert node.value.tolist() == [[0], [0]]
    net.run([0.25, -0.375, 2], execution_mode=mode)
    assert net.results[..., 0].tolist() == [[1, 4], [-1.125, 3], [2, 1]]
    assert node.function.steps == 8
    assert node.execute(0.5).tolist() == [[1], [2]]
    assert Diffusion(threshold=2)([0.5]).tolist() == [2, 4]


def test_a_noisy_diffusion_has_the_known_accuracy_and_time(mode):
    def results(trials, mode):
        net, _ = holder(Diffusion(threshold=0.8, noise=0.1), input_shapes=1)
        net.run(np.full(trials, 0.01), execution_mode=mode)
        return net.results[..., 0]

    many = results(20_000, "LLVMRun")
    np.testing.assert_allclose(results(4, mode), many[:4], atol=1e-9)
    # Steps of a finite size overshoot, as if the threshold were 0.5826 of their spread further out.
    bound = 0.8 + 0.5826 * 0.1
    assert (many[:, 0] > 0).mean() == pytest.approx(1 / (1 + np.exp(-2 * bound)), abs=0.01)
    assert 0.01 * many[:, 1].mean() == pytest.approx(bound * np.tanh(bound), abs=0.015)


def test_an_endless_loop_fails_and_leaves_the_last_whole_trial(mode):
    inner, node = holder(Diffusion, input_shapes=1)
    net, node.max_iterations = rv.Composition([inner]), 8
    with pytest.raises(CompositionError, match=r"a loop in .*'node'.* limit of 8 iterations"):
        net.run([0.125, 0.1, 0.5], execution_mode=mode)
    assert (len(net.results), node.function.steps) == (1, 8)
    for alone in (node.execute, node.function, lambda x: net.to_torch()(torch.tensor([x]))):
        with pytest.raises(CompositionError, match="limit of 8 iterations"):
            alone([0.0])
    assert node.function.steps == 8


def test_no_loop_runs_in_a_pass_that_skips_its_mechanism(mode):
    net, node = holder(Diffusion, input_shapes=1)
    net.scheduler.add_condition(node, rv.AtTrial(1))
    net.termination_processing = {rv.TimeScale.TRIAL: rv.AfterNPasses(1)}
    net.run([0, 0.5, 0], execution_mode=mode)
    assert node.function.steps == 2


def test_lanes_loop_apart_and_fail_apart(mode):
    def network(threshold=1.0):
        source = rv.ProcessingMechanism(name="source")
        node = holder(Diffusion(threshold=threshold, noise=0.1), input_shapes=1)[1]
        node.max_iterations, last = 40, rv.ProcessingMechanism()
        fixed, link = rv.MappingProjection(learnable=False), rv.MappingProjection(name="link")
        net = rv.AutodiffComposition([source, fixed, node, link, last], seed=0, learning_rate=0.1)
        return net, {"inputs": {source: [0.2] * 3}, "targets": {last: [0.5] * 3}}

    net, data = network()
    runs = net.sweep(**data, parameters={"node.threshold": [1, 99, 3]}, execution_mode=mode)
    assert runs.status.tolist() == ["finished", "endless", "finished"]
    for member, threshold in ((0, 1), (2, 3)):
        alone, data = network(threshold)
        alone.learn(**data, execution_mode="Python")
        np.testing.assert_allclose(runs[member].torch_losses, alone.torch_losses, atol=1e-9)
        assert runs[member].nodes["node"].function.steps == alone.nodes["node"].function.steps


class BestOfThree(rv.ControlMechanism):
    """Tries the signals 0, 1 and 2 on an input of 1, and keeps that whose output is nearest 3."""

    def respond(self, variable, scope):
        node = self.control_signals[0].targets[0].owner.root

        def attempt(scope, signal, best, least):
            self.write(scope, rv.VALUE, [signal])
            miss = abs(node.output_port.send(scope.simulate({node.input_port: [1]})) - 3)
            return signal + 1, np.where(miss < least, signal, best), np.minimum(miss, least)

        start = [np.zeros(1), 0.0, np.inf]
        return [scope.loop(attempt, start, until=lambda _, signal, *__: signal == 3)[1]]


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_controller_simulates_from_the_present_state_and_leaves_no_trace(mode, is_nested):
    node = holder(Accumulator, input_shapes=1)[1]
    node.set_log_conditions(rv.VALUE)
    controller = BestOfThree(control_signals=[(rv.RATE, node)])
    net = rv.Composition([node], controller=controller, controller_mode=rv.BEFORE)
    net = rv.Composition([net]) if is_nested else net
    net.run([1, 0.5, 5, 1], execution_mode=mode)
    assert net.results.ravel().tolist() == [2, 2.5, 2.5, 2.5]
    assert node.function.count == len(node.log.to_dataframe()) == 4
    with pytest.raises(CompositionError, match="only the controller"):
        controller.execute()


def test_what_cannot_work_is_refused(tmp_path):
    class Unregistered(Accumulator):
        pass

    class Wide(rv.Function):
        def apply(self, x, scope):
            return scope.loop(lambda _, x: [2 * x], [x], until=lambda _, x: x > 1)[0]

    with pytest.raises(FileError, match="storable"):
        holder(Unregistered)[0].checkpoint(tmp_path / "net")
    with pytest.raises(SettingError, match="one flag"):
        holder(Wide)
    for function in (Accumulator, Wide):
        with pytest.raises(SettingError, match="keeps state or loops"):
            rv.ProcessingMechanism(output_ports=[rv.OutputPort(function=function)])
    ends = rv.ProcessingMechanism(), rv.ProcessingMechanism()
    link = rv.MappingProjection(transformation=Accumulator)
    with pytest.raises(SettingError, match="keeps state or loops"):
        rv.Composition([ends[0], link, ends[1]]).run([1])
    with pytest.raises(SettingError, match="initializer of"):
        holder(Accumulator(initializer=[1, 2, 3]))
    net = rv.AutodiffComposition([rv.ProcessingMechanism(), rv.ProcessingMechanism(function=Wide)])
    with pytest.raises(GradientError):
        net.learn([[0.3]], [[1]])
