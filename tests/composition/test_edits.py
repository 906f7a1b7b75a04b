"""An edit between calls, or from a callback, takes effect at once or is refused."""

import copy
import pickle

import numpy as np
import pytest
from support.networks import T, X, by_torch, chain, close, integrator, layer

import ranvier as rv
from ranvier import rules

SWITCHES = [
    (rules.sgd(0.01, momentum=0.9), rules.adam(0.001)),
    (rules.adam(0.01), rules.lookahead(rules.sgd(1e-3))),
    (rules.adam(0.01), rules.rprop(0.01)),
]


@pytest.mark.parametrize(("old", "new"), SWITCHES)
@pytest.mark.parametrize("is_own", [False, True])
@pytest.mark.parametrize("context", [None, "other"])
def test_a_rule_of_another_formula_starts_afresh(old, new, is_own, context):
    built, fresh = (chain(optimizer_type=rule, learning_rate=None) for rule in (old, new))
    built.learn(epochs=3, context=context)
    for link, weights in zip(fresh.links, built.weights(), strict=True):
        link.matrix.base = weights
    if is_own:
        for link in built.links:
            link.learning_rule = new
    else:
        built.net.optimizer_type = new
    built.learn(context=context)
    fresh.learn()
    close(built.weights(), fresh.weights())


def test_a_rule_that_differs_only_in_its_rate_keeps_the_moments():
    built = chain(optimizer_type=rules.adam(0.5), learning_rate=None)
    built.learn(learning_rate=0.01)
    built.net.optimizer_type = rules.adam(0.01)
    built.learn()
    close(built.weights(), by_torch(optimizer="Adam", rates=(0.01, 0.01), epochs=2).weights)


def test_a_shared_rule_cannot_be_changed():
    with pytest.raises(rv.SettingError, match=r"learning_rate of .* replace\(\)"):
        chain().net.optimizer.learning_rate = 0.5


def controlled():
    cue, unit = rv.ProcessingMechanism(), layer(1, rv.Linear(slope=2))
    control = rv.ControlMechanism(monitor_for_control=cue, control_signals=[("slope", unit)])
    return cue, control, unit


def test_a_modulation_can_be_assigned():
    cue, control, unit = controlled()
    net = rv.Composition([cue, control, unit])
    assert net.run([3]).item() == 18
    control.control_signals[0].modulation = rv.OVERRIDE
    assert net.run([3]).item() == 9
    with pytest.raises(rv.SettingError, match="modulation"):
        control.control_signals[0].modulation = "sideways"


def test_a_controller_can_be_assigned():
    cue, control, unit = controlled()
    net = rv.Composition([cue, unit])
    assert net.run([3]).item() == 6
    net.controller = control
    assert net.run([[3], [3]]).item() == 18
    with pytest.raises(rv.CompositionError, match="enable_controller"):
        net.controller = None


def test_conditions_can_be_edited_in_their_dicts():
    node = integrator(rate=0.5)
    net = rv.Composition(node)

    def from_rest():
        net.reset()
        return net.run([1.0]).item()

    assert from_rest() == 0.5
    net.termination_processing[rv.TimeScale.TRIAL] = rv.AfterNPasses(4)
    assert from_rest() == 1 - 0.5**4
    net.scheduler.conditions[node] = rv.EveryNPasses(2)
    assert from_rest() == 1 - 0.5**2
    del net.scheduler.conditions[node]
    assert from_rest() == 1 - 0.5**4
    with pytest.raises(rv.SettingError, match="condition"):
        net.scheduler.conditions[node] = 2


def test_a_backward_function_can_be_assigned():
    built = chain(layer(4, rv.UserDefinedFunction(np.tanh)))
    built.learn()
    before = built.weights()[0]
    built.hidden.function.backward = lambda grad, x: 0 * grad
    built.learn()
    close(built.weights()[0], before)


def test_backward_weights_cannot_be_edited_in_place():
    link = rv.MappingProjection(backward_matrix=np.ones((2, 2)))
    with pytest.raises(ValueError, match="read-only"):
        link.backward_matrix[0, 0] = 0


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (layer, "input_ports"),
        (layer, "output_ports"),
        (rv.OutputPort, "function"),
        (rv.InputPort, "input_shapes"),
        (rv.XavierMatrix, "gain"),
        (lambda: rv.UserDefinedFunction(np.tanh), "custom_function"),
        (lambda: controlled()[1].control_signals[0], "default_allocation"),
    ],
)
def test_what_other_things_were_made_from_cannot_be_assigned(make, name):
    with pytest.raises(rv.SettingError, match=f"{name} of .* cannot be changed"):
        setattr(make(), name, 1)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_made_in_a_callback_shows_the_weights_of_that_moment(duplicate):
    built, copies = chain(), []
    built.learn(call_after_minibatch=lambda: copies.append(duplicate(built.net)))
    close([link.matrix.base for link in copies[-1].projections], by_torch().weights)


def test_runs_within_an_epoch_are_not_among_its_results():
    watched, paused, wanted = chain(), chain(), by_torch().outputs
    watched.learn(call_after_minibatch=lambda: watched.run(X[:2]))
    close(watched.net.learning_results[:, 0], wanted)
    for steps in (2, 3):
        paused.learn(steps=steps)
        paused.run()
    close(paused.net.learning_results[:, 0], wanted)


@pytest.mark.parametrize("rehearsed", [slice(1), slice(None)])
def test_a_callback_may_train_too(rehearsed):
    built = chain()

    def rehearse():
        built.learn(X[rehearsed], T[rehearsed], learning_rate=0, retain_torch_losses=None)

    built.learn(epochs=3, retain_torch_losses=rv.EPOCH, call_before_minibatch=rehearse)
    close(built.net.torch_losses[:, 0], by_torch(epochs=3).losses.reshape(3, -1).mean(1))


def test_the_mean_loss_of_a_call_does_not_depend_on_its_slices():
    whole, stepwise = chain(retain_torch_losses=rv.RUN), chain(retain_torch_losses=rv.RUN)
    whole.learn(epochs=40)
    stepwise.learn(epochs=40, call_after_minibatch=lambda: None)
    assert whole.net.torch_losses == stepwise.net.torch_losses


@pytest.mark.parametrize("context", [None, "shared"])
def test_a_nested_checkpoint_keeps_contexts_of_one_name_apart(context, tmp_path):
    inner = chain()
    inner.learn(context=context)
    outer = rv.AutodiffComposition([inner.net, layer(3)], learning_rate=0.5)
    outer.learn(X, T, context=context)
    twin = rv.restore(inner.net.checkpoint(tmp_path / "inner"))
    close([link.matrix.base for link in twin.projections], inner.weights())
    close(twin.run(X, context=context), inner.run(context=context))
