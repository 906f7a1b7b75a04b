"""Learning pathways, their components, and the learning functions."""

import copy
import pickle

import numpy as np
import pytest
import torch
from support.networks import START, T, X, by_torch, chain, close, layer, normal

import ranvier as rv

STIMULI, REWARDS = np.abs(normal(3, 6, 3)), normal(4, 6, 1)


def bandit(**options):
    stimulus = layer(3, name="stimulus")
    choice = rv.ProcessingMechanism(input_shapes=3, function=rv.OneHot(mode=rv.MAX_VAL))
    net = rv.Composition()
    return net, net.add_reinforcement_learning_pathway([stimulus, choice], **options)


def by_delta_rule(rates):
    weights = np.ones(3)
    for x, (reward,), rate in zip(STIMULI, REWARDS, np.broadcast_to(rates, 6), strict=True):
        chosen = np.argmax(x * weights)
        weights[chosen] += rate * (reward - x[chosen] * weights[chosen])
    return np.diag(weights)


def matrix(pathway):
    return pathway.learned_projections[0].matrix.base


def test_reinforcement_moves_the_chosen_unit_towards_its_reward(mode):
    net, path = bandit(learning_rate=0.2)
    path.learning_objective.set_log_conditions(rv.VALUE)
    net.learn({path.input: STIMULI, path.target: REWARDS}, execution_mode=mode)
    close(matrix(path), by_delta_rule(0.2))
    errors = REWARDS[:, 0] - net.results.sum((1, 2))
    net.run({path.input: STIMULI, path.target: REWARDS}, execution_mode=mode)
    close(matrix(path), by_delta_rule(0.2))
    close(np.ravel(path.learning_objective.log.nparray_dictionary()[net.name][rv.VALUE]), errors)
    assert net.get_nodes_by_role(rv.NodeRole.OUTPUT) == [path.output]
    assert net.get_nodes_by_role(rv.NodeRole.LEARNING) == net.nodes[2:] == net.learning_components


@pytest.mark.parametrize(
    ("own", "call", "wanted"),
    [
        (None, {"learning_rate": 0.4}, 0.4),
        (0.05, {"learning_rate": 0.4}, 0.05),
        (None, {"learning_rate": False}, 0),
        (None, {"schedule": "cosine"}, 0.1 * (1 + np.cos(np.pi * np.arange(6) / 6))),
    ],
)
def test_the_rate_of_a_learning_mechanism(own, call, wanted):
    net, path = bandit(learning_rate=0.2)
    (learner,) = path.learning_components[rv.LEARNING_MECHANISMS]
    assert learner.learning_rate.base == 0.2
    if own is not None:
        learner.parameters.learning_rate.set(own)
    net.learn({path.input: STIMULI}, {path.output: REWARDS}, **call)
    close(matrix(path), by_delta_rule(wanted))


def test_a_reinforcement_pathway_goes_on_in_copies_checkpoints_and_sweeps(tmp_path):
    net, path = bandit(learning_rate=0.2)
    runs = net.sweep({path.input: STIMULI, path.target: REWARDS}, learning_rate=[0.1, 0.3])
    close(matrix(runs[1].pathways[0]), by_delta_rule(0.3))
    net.learn({path.input: STIMULI[:2], path.target: REWARDS[:2]})
    restored = rv.restore(net.checkpoint(tmp_path / "net"))
    for twin in (copy.deepcopy(net), pickle.loads(pickle.dumps(net)), restored):
        (own,) = twin.pathways
        twin.learn({own.input: STIMULI[2:], own.target: REWARDS[2:]})
        close(matrix(own), by_delta_rule(0.2))
        assert own.learning_function is rv.Reinforcement


def test_temporal_differences_carry_a_reward_back_to_its_cue(mode):
    cue, value = layer(4), layer(4, rv.Linear(intercept=0.01))
    net = rv.Composition(([cue, np.zeros((4, 4)), value], rv.TDLearning), learning_rate=0.3)
    net.learn({cue: [[0, 1, 1, 1]] * 4}, {value: [[0, 0, 0, 1]]}, execution_mode=mode)
    # What PsyNeuLink gives.
    close(net.results[-2:, 0], np.array([[0.01, 0.1, 0.52, 0.01], [0.01, 0.226, 0.667, 0.01]]))
    close(net.pathways[0].learning_objective.value, [[0.216, 0.441, 0.343, 0]])


def test_code_can_be_the_learning_function(mode):
    a, b, net = layer(2), layer(2), rv.Composition()
    path = net.add_linear_learning_pathway(
        [a, b], lambda v: np.outer(v[0], v[2]).ravel(), learning_rate=0.1
    )
    net.learn({a: X}, {b: T[:, :2]}, execution_mode=mode)
    weights = np.eye(2)
    for x, t in zip(X, T[:, :2], strict=True):
        weights += 0.1 * np.outer(x, t - x @ weights)
    close(matrix(path), weights)


def test_mistakes_in_a_learning_pathway_are_explained_and_add_nothing():
    net, a, b = rv.Composition(), layer(2), layer(3)
    with pytest.raises(rv.CompositionError, match="two nodes"):
        net.add_td_learning_pathway([a, layer(2), b])
    with pytest.raises(rv.SettingError, match="one width"):
        net.add_reinforcement_learning_pathway([a, b])
    with pytest.raises(rv.SettingError, match="learning_rule"):
        net.add_linear_learning_pathway([a, b], rv.Hebbian)
    with pytest.raises(rv.CompositionError, match="one learning_function"):
        net.add_td_learning_pathway(([a, b], rv.BackPropagation))
    assert [*net.nodes, *a.efferents, *b.efferents] == []
    net, path = bandit()
    with pytest.raises(rv.DataError, match="needs targets"):
        net.learn({path.input: STIMULI})


def test_the_components_of_a_backpropagation_pathway():
    nodes, net = [layer(2), layer(4, rv.Tanh), layer(3, rv.Logistic, name="out")], rv.Composition()
    row = [nodes[0], (START[0], rv.LEARNING), nodes[1], START[1], nodes[2]]
    path = net.add_linear_learning_pathway(row, rv.BackPropagation, learning_rate=0.3)
    target, comparator, last, first = net.learning_components
    assert (target, comparator) == (net.nodes["TARGET for out"], path.learning_objective)
    close(target.value, np.zeros((1, 3)))
    last.learning_rate.base = 0.1
    assert (first.learning_rate.base, last.learning_rate.base) == (0.3, 0.1)
    net.learn({nodes[0]: X, target.output_port: T})
    wanted = by_torch(rates=(0.3, 0.1))
    close([link.matrix.base for link in path.learned_projections], wanted.weights)
    close(target.value, T[-1:])
    close(comparator.value, T[-1:] - wanted.outputs[-1:])
    close(comparator.output_ports["MSE"].parameters.value.get(net), wanted.losses[-1:])
    with pytest.raises(rv.SettingError, match="torch_losses"):
        comparator.log.set_log_conditions(rv.VALUE)


def test_a_target_node_shows_the_last_trial_of_each_context(tmp_path):
    c = chain()
    (target,), (loss,) = c.net.target_input_mechanisms, c.net.loss_mechanisms
    c.learn(X[:2], T[:2], context="early")
    c.learn(minibatch_size=2)
    close(target.parameters.value.get("early"), T[1:2])
    close(rv.restore(c.net.checkpoint(tmp_path / "net")).target_nodes[0].value, T[-1:])
    assert (loss.sample, loss.target) == (c.last.output_port, target.output_port)
    close(loss.value, c.net.torch_losses[-1:])


def test_a_loss_mechanism_trains_its_sample_by_its_own_loss(mode, tmp_path):
    first, hidden, last, teacher = layer(2), layer(4, rv.Tanh), layer(3, rv.Logistic), layer(3)
    loss = rv.LossMechanism(sample=last, target=teacher, loss=rv.Loss.L1)
    pathways = [[first, START[0], hidden, START[1], last], teacher]
    net = rv.AutodiffComposition(pathways, targets=[loss], learning_rate=0.3)
    net = rv.restore(net.checkpoint(tmp_path / "net"))
    net.learn({first: X, teacher: T}, execution_mode=mode)
    wanted = by_torch(loss=torch.nn.L1Loss(reduction="sum"))
    close(net.results[:, 0], wanted.outputs)
    close(net.loss_mechanisms[0].value, wanted.losses[-1:, None])


def test_hebbian_is_a_function_and_a_recurrent_layers_rule():
    change = np.array([[0, 0.2, 0.3], [0.2, 0, 0.6], [0.3, 0.6, 0]])
    close(rv.Hebbian(learning_rate=0.1)([1, 2, 3]), change)
    close(rv.Hebbian(learning_rate=[0.1, 0.2])([1, 2]), [[0, 0.4], [0.2, 0]])
    node = rv.RecurrentTransferMechanism(
        matrix=np.zeros((3, 3)),
        input_shapes=3,
        enable_learning=True,
        learning_function=rv.Hebbian(learning_rate=0.1),
    )
    rv.Composition(node).learn({node: [[1, 2, 3]]})
    close(node.recurrent_projection.matrix.base, change)


def test_the_other_learning_functions():
    close(rv.Reinforcement()([[1, 1], [0, 2], [3]]), [[0, 0.15], [0, 0.15]])
    weights = np.array([[0.1, 0.2], [0.3, 0.4]])
    pull = (np.array([[1], [2]]) - weights) * [np.exp(-0.5), 1]
    close(rv.Kohonen(learning_rate=0.5)([[1, 2], [0, 1], weights]), 0.5 * pull)
    with pytest.raises(rv.FunctionError, match="takes 3 items"):
        rv.Reinforcement()([[1], [2]])


def test_backpropagation_by_hand_takes_the_step_that_a_composition_does():
    hidden = np.tanh(X[0] @ START[0])
    output = 1 / (1 + np.exp(-hidden @ START[1]))
    last = rv.BackPropagation(learning_rate=0.3, loss_spec=rv.Loss.MSE)
    second, error = last([hidden, output, T[0] - output])
    inner = rv.BackPropagation(learning_rate=0.3, activation_derivative_fct=rv.Tanh().derivative)
    first, _ = inner([X[0], hidden, error], params={rv.ERROR_MATRIX: START[1]})
    close([START[0] + first, START[1] + second], by_torch(x=X[:1], t=T[:1]).weights)


def test_a_pathway_that_is_added_again_is_listed_once():
    row, net = [layer(), layer()], rv.Composition()
    net.add_linear_processing_pathway(row)
    first = net.add_backpropagation_learning_pathway(row)
    with pytest.warns(UserWarning, match="already has the pathway"):
        assert net.add_backpropagation_learning_pathway(row) is first
    assert len(net.pathways) == 2


def test_a_learning_mechanism_can_be_wired_by_hand_and_its_rate_controlled(mode):
    stimulus, reward, gain = layer(3), layer(), layer()
    choice = rv.ProcessingMechanism(input_shapes=3, function=rv.OneHot(mode=rv.MAX_VAL))
    link = rv.MappingProjection(stimulus, choice)
    error = rv.ComparatorMechanism(np.zeros((2, 1)), sample=choice, target=reward)
    learner = rv.LearningMechanism(error_sources=error, learning_signals=link)
    control = rv.ControlMechanism(
        monitor_for_control=gain, control_signals=(rv.LEARNING_RATE, learner)
    )
    net = rv.Composition([stimulus, link, choice], learning_rate=0.1)
    net.add_nodes([reward, gain, error, learner, control])
    gains = np.arange(6.0)
    net.learn({stimulus: STIMULI, reward: REWARDS, gain: gains[:, None]}, execution_mode=mode)
    close(link.matrix.base, by_delta_rule(0.1 * gains))
