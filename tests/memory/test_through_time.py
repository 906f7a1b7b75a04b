"""Learning through time, against hand-written torch loops."""

import numpy as np
import pytest
import torch

import ranvier as rv
from ranvier.backends import optimize
from ranvier.lowering.loop import lower
from ranvier.lowering.request import Request

RATE = 0.3


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(0, 0.6, shape)


X, T = normal(1, 14, 3), normal(2, 14, 2)
WEIGHTS = [normal(3, 3, 5), normal(4, 5, 5), normal(5, 5, 2)]


def layer(width, function=rv.Linear, **options):
    return rv.TransferMechanism(input_shapes=width, function=function, **options)


def elman(weights=WEIGHTS, hidden_options=None, **options):
    hidden = rv.RecurrentTransferMechanism(
        input_shapes=5, function=rv.Tanh, matrix=weights[1], **hidden_options or {}
    )
    first, last = layer(3), layer(2)
    pathway = [first, weights[0], hidden, weights[2], last]
    net = rv.AutodiffComposition(pathway, learning_rate=RATE, **options)
    return net, [hidden.path_afferents[1], hidden.recurrent_projection, last.path_afferents[0]]


def elman_trial(w, state, x):
    hidden = torch.tanh(x @ w[0] + state[0] @ w[1])
    return hidden @ w[2], [hidden]


def mse(y, t):
    return ((y - t) ** 2).mean()


def reference(
    trial,
    weights,
    start,
    window,
    *,
    starts=(),
    mask=None,
    loss=mse,
    kind=torch.optim.SGD,
    targets=T,
):
    """Two epochs of backpropagation through time, cut at the start of each window."""
    w = [torch.tensor(matrix, requires_grad=True) for matrix in weights]
    optimizer, losses = kind(w, lr=RATE), []
    state = start = [torch.tensor(part) for part in start]
    for first in [*range(0, len(X), window)] * 2:
        trials, outputs, state = (
            np.arange(len(X))[first : first + window],
            [],
            [s.detach() for s in state],
        )
        for number in trials:
            output, state = trial(w, start if number in starts else state, torch.tensor(X[number]))
            outputs.append(output)
        kept = np.ones(len(trials), bool) if mask is None else mask[trials]
        if not kept.any():
            losses.append(0.0)
            continue
        value = loss(torch.stack(outputs)[kept], torch.tensor(targets[trials][kept]))
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
        losses.append(value.item())
    return [matrix.detach().numpy() for matrix in w], losses


def assert_learned(net, links, wanted):
    for link, matrix in zip(links, wanted[0], strict=True):
        np.testing.assert_allclose(link.matrix.base, matrix, atol=1e-9)
    np.testing.assert_allclose(net.torch_losses.ravel(), wanted[1], atol=1e-9)


@pytest.mark.parametrize("window", [1, 4, 14])
def test_a_recurrent_layer(window, mode):
    net, links = elman()
    net.learn(X, T, epochs=2, minibatch_size=window, execution_mode=mode)
    assert_learned(net, links, reference(elman_trial, WEIGHTS, [np.zeros(5)], window))


def test_a_recurrent_integrator(mode):
    def trial(w, state, x):
        integral = 0.7 * state[1] + 0.3 * (x @ w[0] + state[0] @ w[1])
        return torch.tanh(integral) @ w[2], [torch.tanh(integral), integral]

    net, links = elman(hidden_options={"integrator_mode": True, "integration_rate": 0.3})
    net.learn(X, T, epochs=2, minibatch_size=5, execution_mode=mode)
    assert_learned(net, links, reference(trial, WEIGHTS, [np.zeros(5)] * 2, 5))


@pytest.mark.parametrize("is_declared", [True, False])
def test_feedback_and_undeclared_cycles(is_declared, mode):
    def trial(w, state, x):
        hidden = torch.tanh(x @ w[0] + state[1] @ w[3])
        deep = torch.sigmoid((hidden if is_declared else state[0]) @ w[1])
        return deep @ w[2], [hidden, deep]

    weights = [*WEIGHTS, normal(6, 5, 5)]
    a, b, c, d = layer(3), layer(5, rv.Tanh), layer(5, rv.Logistic), layer(2)
    links = [rv.MappingProjection(matrix=matrix) for matrix in weights]
    net = rv.AutodiffComposition([a, links[0], b, links[1], c, links[2], d], learning_rate=RATE)
    net.add_projection(links[3], c, b, feedback=is_declared)
    net.learn(X, T, epochs=2, minibatch_size=6, execution_mode=mode)
    assert_learned(net, links, reference(trial, weights, [np.zeros(5), np.full(5, 0.5)], 6))


def test_settling_over_many_passes_in_each_trial(mode):
    def trial(w, state, x):
        for _ in range(30):
            output, state = elman_trial(w, state, x)
        return output, state

    weights = [matrix / 2 for matrix in WEIGHTS]
    net, links = elman(weights)
    ending = {rv.TimeScale.TRIAL: rv.AfterNPasses(30)}
    net.learn(X, T, epochs=2, minibatch_size=7, termination_processing=ending, execution_mode=mode)
    assert_learned(net, links, reference(trial, weights, [np.zeros(5)], 7))


@pytest.mark.parametrize(
    ("options", "starts"),
    [
        ({"sequence_length": 7}, (0, 7)),
        ({"sequence_starts": np.isin(range(14), (0, 3, 8, 9))}, (0, 3, 8, 9)),
        ({"reset_stateful_functions_when": rv.EveryNTrials(5)}, (0, 5, 10)),
    ],
)
def test_state_is_reset_for_each_sequence(options, starts, mode):
    net, links = elman()
    net.learn(X, T, epochs=2, minibatch_size=4, execution_mode=mode, **options)
    assert_learned(net, links, reference(elman_trial, WEIGHTS, [np.zeros(5)], 4, starts=starts))


MASK = np.isin(range(14), (2, 3, 9, 13))


@pytest.mark.parametrize(
    ("spec", "loss"),
    [
        (rv.Loss.MSE, mse),
        (rv.Loss.SSE, lambda y, t: ((y - t) ** 2).sum()),
        (lambda y, t: np.log(np.cosh(y - t)).mean(), lambda y, t: (y - t).cosh().log().mean()),
    ],
)
def test_masked_trials_have_no_loss_and_a_fully_masked_window_is_no_step(spec, loss, mode):
    net, links = elman(optimizer_type="adam", loss_spec=spec)
    targets = np.where(MASK[:, None], T, np.nan)
    net.learn(X, targets, epochs=2, minibatch_size=4, target_mask=MASK, execution_mode=mode)
    wanted = reference(
        elman_trial, WEIGHTS, [np.zeros(5)], 4, mask=MASK, loss=loss, kind=torch.optim.Adam
    )
    assert_learned(net, links, wanted)


def test_masked_labels_need_not_be_classes(mode):
    labels = np.where(MASK, np.arange(14) % 2, -1)
    net, links = elman(loss_spec=rv.Loss.CROSS_ENTROPY)
    mask = {net.nodes[-1]: MASK}
    net.learn(X, labels, epochs=2, minibatch_size=7, target_mask=mask, execution_mode=mode)
    loss = torch.nn.functional.cross_entropy
    wanted = reference(elman_trial, WEIGHTS, [np.zeros(5)], 7, mask=MASK, loss=loss, targets=labels)
    assert_learned(net, links, wanted)


def test_shuffling_keeps_sequences_whole():
    net, _ = elman(seed=0)
    starts, targets = (0, 3, 8, 9), np.repeat(np.arange(14)[:, None] / 16, 2, axis=1)
    is_start = np.isin(range(14), starts)
    net.learn(X, targets, epochs=6, sequence_starts=is_start, randomize_minibatches=True)
    orders = (np.reshape(net.torch_targets, (6, 14, 2))[..., 0] * 16).astype(int)
    assert len({tuple(order) for order in orders}) > 2
    for order in orders:
        assert sorted(order) == list(range(14))
        assert all(
            now in starts or now == before + 1
            for before, now in zip([-9, *order], order, strict=False)
        )


def test_running_resets_for_each_sequence_too(mode):
    net, _ = elman()
    net.run(np.vstack([X, X]), sequence_length=14, execution_mode=mode)
    np.testing.assert_array_equal(net.results[:14], net.results[14:])


def test_the_program_does_not_grow_with_the_window():
    def size(window):
        request = Request(trains=True, is_learning=True, batch=window)
        return len(list(optimize(lower(elman()[0].network, request).program).all_nodes()))

    assert size(5) == size(5000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sequence_length": 4}, "no whole number of sequences"),
        ({"sequence_length": 7, "sequence_starts": MASK}, "give one"),
        ({"sequence_starts": [0, 1, 2] + [0] * 11}, "True or False"),
        ({"target_mask": MASK[:5]}, "5 trials"),
        ({"rewards": np.ones(14)}, "asks for the rewards"),
    ],
)
def test_bad_sequences_and_masks_change_nothing(options, message):
    net, links = elman()
    with pytest.raises(rv.RanvierError, match=message):
        net.learn(X, T, **options)
    np.testing.assert_array_equal(links[0].matrix.base, WEIGHTS[0])
    assert len(net.results) == 0


def test_a_last_minibatch_too_short_for_the_loss_to_reach_some_weights(mode):
    def trial(w, state, x):
        return state[0] @ w[1], [torch.tanh(x @ w[0])]

    a, b, c = layer(3), layer(5, rv.Tanh), layer(2)
    links = [rv.MappingProjection(matrix=matrix) for matrix in WEIGHTS[::2]]
    pathway = [a, links[0], b, (links[1], rv.FEEDBACK), c]
    net = rv.AutodiffComposition(pathway, targets=[(c, rv.TARGET)], learning_rate=RATE)
    net.learn({a: X}, {c: T}, epochs=2, minibatch_size=13, execution_mode=mode)
    assert_learned(net, links, reference(trial, WEIGHTS[::2], [np.zeros(5)], 13))


def one_by_one(number):
    return {"inputs": X[number], "targets": T[number], "sequence_length": 7}


@pytest.mark.parametrize("given", [one_by_one, lambda: map(one_by_one, range(14))])
def test_sequences_of_single_trials_are_counted_over_the_call(given):
    (net, links), (whole, wanted) = elman(), elman()
    inputs = given if given is one_by_one else given()
    net.learn(inputs, num_trials=14, minibatch_size=7)
    whole.learn(X, T, sequence_length=7, minibatch_size=7)
    for ours, theirs in zip(links, wanted, strict=True):
        np.testing.assert_allclose(ours.matrix.base, theirs.matrix.base, atol=1e-12)


def test_one_pattern_makes_sequences_over_num_trials():
    nets = [elman()[0] for _ in range(3)]
    nets[0].run(np.tile(X[0], (6, 1)), sequence_length=3)
    nets[1].run(X[0], num_trials=6, sequence_length=3)
    nets[2].run(lambda _: {"inputs": X[0], "sequence_length": 3}, num_trials=6)
    assert nets[0].results.tolist() == nets[1].results.tolist() == nets[2].results.tolist()


def test_sequences_from_a_function_are_not_shuffled_apart():
    with pytest.raises(rv.DataError, match="cannot be shuffled"):
        elman()[0].learn(one_by_one, num_trials=14, randomize_minibatches=True)


@pytest.mark.parametrize("is_beside", [False, True])
def test_the_run_after_a_nested_training_set_keeps_its_sequences(is_beside):
    inner, alone, length = elman()[0], elman()[0], {"sequence_length": 7}
    outer, lesson = rv.Composition([inner]), {"inputs": X, "targets": T}
    if is_beside:
        outer.learn({inner: lesson}, **length)
    else:
        outer.learn({inner: lesson | length})
    alone.learn(lesson | length)
    alone.run(X, **length)
    np.testing.assert_allclose(outer.results, alone.results[-14:], atol=1e-12)
