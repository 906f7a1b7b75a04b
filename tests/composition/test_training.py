"""Training agrees with a torch loop, also where PsyNeuLink's modes do not."""

import copy

import numpy as np
import pytest
import torch
from support.networks import START, T, X, by_torch, chain, close, layer, normal
from torch.nn import functional

import ranvier as rv

LOSSES = {
    rv.Loss.MSE: functional.mse_loss,
    rv.Loss.SSE: torch.nn.MSELoss(reduction="sum"),
    rv.Loss.L0: torch.nn.L1Loss(reduction="sum"),
    rv.Loss.L1: torch.nn.L1Loss(reduction="sum"),
    rv.Loss.CROSS_ENTROPY: functional.cross_entropy,
    rv.Loss.BINARY_CROSS_ENTROPY: functional.binary_cross_entropy,
    rv.Loss.NLL: lambda y, t: -(t * y).sum(),
    rv.Loss.POISSON_NLL: torch.nn.PoissonNLLLoss(reduction="sum"),
    rv.Loss.KL_DIV: torch.nn.KLDivLoss(reduction="sum"),
}

LAYERS = {
    "logistic": (
        {"function": rv.Logistic(gain=2, x_0=0.4, bias=0.1, scale=1.5, offset=-1)},
        lambda x: 1.5 * torch.sigmoid(2 * (x + 0.1 - 0.4)) - 1,
    ),
    "tanh": (
        {"function": rv.Tanh(bias=0.3, scale=2, offset=0.1)},
        lambda x: 2 * torch.tanh(x + 0.3 + 0.1),
    ),
    "relu": ({"function": rv.ReLU(gain=2, leak=0.1)}, lambda x: functional.leaky_relu(2 * x, 0.1)),
    "exponential": ({"function": rv.Exponential(rate=0.5)}, lambda x: torch.exp(x / 2)),
    "gaussian": ({"function": rv.Gaussian}, lambda x: torch.exp(-x * x / 2) / np.sqrt(2 * np.pi)),
    "gelu": ({"function": rv.GELU}, functional.gelu),
    "silu": ({"function": rv.SiLU}, functional.silu),
    "elu": ({"function": rv.ELU(alpha=0.7)}, lambda x: functional.elu(x, 0.7)),
    "softmax": ({"function": rv.SoftMax(gain=2)}, lambda x: torch.softmax(2 * x, -1)),
    "clip": ({"clip": (-0.3, 0.4)}, lambda x: x.clamp(-0.3, 0.4)),
    "noise": ({"function": rv.Tanh, "noise": 0.2}, lambda x: torch.tanh(x + 0.2)),
    "numpy": ({"function": lambda x: x * np.tanh(np.log1p(np.exp(x)))}, functional.mish),
    "list": ({"function": [rv.Tanh, rv.Linear(slope=3)]}, lambda x: 3 * torch.tanh(x)),
}

LABELS = np.array([0, 2, 1, 1, 0])


def agrees(built, wanted):
    close(built.weights(), wanted.weights)
    close(built.net.torch_losses, wanted.losses[:, None])
    close(built.net.results, wanted.outputs[:, None])


@pytest.mark.parametrize("loss", rv.Loss)
def test_each_loss_with_a_short_last_minibatch(loss, mode):
    built = chain(loss_spec=loss)
    built.learn(epochs=2, minibatch_size=3, execution_mode=mode)
    agrees(built, by_torch(loss=LOSSES[loss], epochs=2, batch=3))
    close(built.net.loss(T[::-1], T), LOSSES[loss](torch.tensor(T).flip(0), torch.tensor(T)))


@pytest.mark.parametrize("name", LAYERS)
def test_each_kind_of_layer(name, mode):
    options, formula = LAYERS[name]
    built = chain(layer(4, **options))
    built.learn(execution_mode=mode)
    agrees(built, by_torch(formula))
    close(built.hidden.execute(START[0][0])[0], formula(torch.tensor(START[0][0])))


@pytest.mark.parametrize("name", ["SGD", "Adam"])
def test_optimizers_decay_and_keep_their_state_between_calls(name, mode):
    built = chain(optimizer_type=name.lower(), weight_decay=0.1)
    for _ in range(2):
        built.learn(minibatch_size=2, optimizations_per_minibatch=2, execution_mode=mode)
    agrees(built, by_torch(optimizer=name, weight_decay=0.1, epochs=2, batch=2, repeats=2))


def test_the_mode_may_change_between_calls():
    built = chain(optimizer_type="adam")
    for mode in rv.ExecutionMode:
        built.learn(execution_mode=mode)
        assert built.net.last_execution_mode is mode
    agrees(built, by_torch(optimizer="Adam", epochs=3))


def test_rates_of_the_call_and_of_a_projection(mode):
    built = chain()
    built.links[0].learning_rate = 0.9
    built.learn(learning_rate=0.5, execution_mode=mode)
    agrees(built, by_torch(rates=(0.9, 0.5)))
    assert built.net.learning_rate == 0.3


@pytest.mark.parametrize("setting", ["learnable", "learning_rate"])
def test_fixed_weights_pass_gradients_on_and_do_not_decay(setting, mode):
    built = chain(weight_decay=0.1)
    setattr(built.links[1], setting, False)
    built.learn(execution_mode=mode)
    agrees(built, by_torch(rates=(0.3, 0), weight_decay=0.1))


def test_a_dict_of_rates_may_name_projections_that_have_no_ends_yet(mode):
    a, b, c = layer(2), layer(4, rv.Tanh), layer(3, rv.Logistic)
    links = [rv.MappingProjection(matrix=matrix) for matrix in START]
    rates = {links[0]: 0.7, rv.DEFAULT_LEARNING_RATE: 0.2}
    net = rv.AutodiffComposition([a, links[0], b, links[1], c], learning_rate=rates)
    net.learn({a: X}, {c: T}, execution_mode=mode)
    close([link.matrix.base for link in links], by_torch(rates=(0.7, 0.2)).weights)


def test_cross_entropy_takes_labels_and_the_logits_of_a_softmax(mode):
    built = chain(last=rv.SoftMax(gain=2), loss_spec=rv.Loss.CROSS_ENTROPY)
    built.learn(t=LABELS, minibatch_size=2, execution_mode=mode)
    wanted = by_torch(last=lambda x: 2 * x, loss=functional.cross_entropy, t=LABELS, batch=2)
    close(built.weights(), wanted.weights)
    close(built.net.results.sum(-1), np.ones((5, 1)))


@pytest.mark.parametrize("loss", [torch.nn.CrossEntropyLoss(), torch.nn.NLLLoss()], ids=str)
def test_torch_losses_take_labels_and_choose_their_mode(loss):
    built = chain(loss_spec=loss)
    with pytest.raises(rv.ModeError, match="loss_spec"):
        built.learn(t=LABELS, execution_mode=rv.ExecutionMode.LLVMRun)
    built.learn(t=LABELS, minibatch_size=2)
    assert built.net.last_execution_mode is rv.ExecutionMode.PyTorch
    agrees(built, by_torch(loss=loss, t=LABELS, batch=2))
    # The refusal leaves the compiler in working order.
    after = chain()
    after.learn(execution_mode=rv.ExecutionMode.LLVMRun)
    agrees(after, by_torch())


def test_a_numpy_function_as_the_loss(mode):
    built = chain(loss_spec=lambda y, t: np.mean(np.log(np.cosh(y - t))))
    built.learn(minibatch_size=2, execution_mode=mode)
    agrees(built, by_torch(loss=lambda y, t: (y - t).cosh().log().mean(), batch=2))


def test_a_backward_function_replaces_the_gradient(mode):
    step = rv.UserDefinedFunction(lambda x: (x > 0) * 1.0, backward=lambda g, x: g * np.cos(x))
    built = chain(layer(4, step))
    built.learn(execution_mode=mode)
    agrees(built, by_torch(lambda x: (x > 0) + x.sin() - x.sin().detach()))


def test_float32_stays_float32_and_close(mode):
    built = chain(dtype="float32")
    assert built.learn(epochs=2, execution_mode=mode).dtype == np.float32
    assert [w.dtype for w in built.weights()] == [np.float32] * 2
    close(built.weights(), by_torch(epochs=2).weights, 1e-5)


@pytest.mark.parametrize("batch", [1, 2])
def test_patience_stops_training(batch, mode):
    losses = by_torch(epochs=12, batch=batch).losses.reshape(12, -1).mean(1)
    best, waited, epochs = np.inf, 0, 0
    while waited < 2:
        is_better = losses[epochs] < best - 0.012
        best, waited = (losses[epochs], 0) if is_better else (best, waited + 1)
        epochs += 1
    built = chain()
    built.learn(epochs=500, minibatch_size=batch, patience=2, min_delta=0.012, execution_mode=mode)
    agrees(built, by_torch(epochs=epochs, batch=batch))


def test_shuffling_shows_each_pattern_once_an_epoch_and_follows_the_seed(mode):
    def seen(seed):
        built = chain(seed=seed)
        built.learn(epochs=4, minibatch_size=2, randomize_minibatches=True, execution_mode=mode)
        targets = np.concatenate(built.net.torch_targets).reshape(-1, 1, 3)
        return built, (targets == T).all(-1).argmax(1).reshape(4, 5)

    built, orders = seen(3)
    assert (np.sort(orders) == np.arange(5)).all()
    assert len({tuple(order) for order in orders}) > 1
    assert (seen(3)[1] == orders).all()
    assert (seen(4)[1] != orders).any()
    weights = START
    for order in orders:
        weights = by_torch(start=weights, x=X[order], t=T[order], batch=2).weights
    close(built.weights(), weights)


def test_a_call_that_stops_within_an_epoch_is_continued(mode):
    built = chain()
    for steps in (3, 4, 3):
        built.learn(steps=steps, execution_mode=mode)
    agrees(built, by_torch(epochs=2))


def test_divergence_names_the_step_and_leaves_the_weights_from_before_it(mode):
    built = chain(layer(4), rv.Linear, learning_rate=50)
    with pytest.raises(rv.DivergenceError, match="at step") as caught:
        built.learn(epochs=100, execution_mode=mode)
    sound = chain(layer(4), rv.Linear, learning_rate=50)
    sound.learn(steps=caught.value.step - 1, execution_mode=mode)
    assert all(np.isfinite(weights).all() for weights in built.weights())
    close(built.weights(), sound.weights())
    assert len(built.net.torch_losses) == caught.value.step - 1


def test_xor_from_one_seed_agrees_across_modes():
    def trained(mode):
        a, b, c = layer(2), layer(5, rv.Logistic), layer(1, rv.Logistic)
        net = rv.AutodiffComposition([a, rv.XavierMatrix(), b, rv.RandomMatrix(), c], seed=7)
        patterns = {a: [[0, 0], [0, 1], [1, 0], [1, 1]]}
        net.learn(patterns, {c: [0, 1, 1, 0]}, epochs=25, execution_mode=mode)
        return [link.matrix.base for link in net.projections]

    for mode in rv.ExecutionMode:
        close(trained(mode), trained(None))


@pytest.mark.parametrize("place", ["first", "middle", "last"])
@pytest.mark.parametrize("kind", [rv.Composition, rv.AutodiffComposition])
def test_learning_through_a_doubly_nested_network(kind, place, mode):
    a, b, c = layer(2), layer(4, rv.Tanh), layer(3, rv.Logistic)
    links = [rv.MappingProjection(a, b, START[0]), rv.MappingProjection(b, c, START[1])]
    held = {"first": [a, links[0], b], "middle": [b], "last": [b, links[1], c]}[place]
    nested = kind([kind(held)])
    before, after = [a, links[0]] * (place != "first"), [links[1], c] * (place != "last")
    net = rv.AutodiffComposition([*before, nested, *after], learning_rate=0.3)
    net.learn({a: X}, {c: T}, minibatch_size=2, execution_mode=mode)
    close([link.matrix.base for link in links], by_torch(batch=2).weights)


def test_a_plain_composition_trains_a_nested_one_on_its_own_data(mode):
    built, reader = chain(), layer(3, rv.Linear(slope=2))
    outer = rv.Composition([built.net, reader])
    lesson = {"inputs": {built.first: X}, "targets": {built.last: T}, "epochs": 2}
    last = outer.learn(inputs={built.net: lesson}, execution_mode=mode)
    w, v = by_torch(epochs=2).weights
    close(built.weights(outer), [w, v])
    close(last, 2 / (1 + np.exp(-np.tanh(X[-1:] @ w) @ v)))


def test_a_nested_network_learns_in_the_context_of_the_outer_one(mode):
    built = chain()
    outer = rv.Composition([built.net])
    built.learn(context=outer, execution_mode=mode)
    close(built.weights(outer), by_torch().weights)
    close(built.weights(built.net), START)


def test_an_excluded_node_runs_after_the_update_and_outside_the_gradient(mode):
    built, echo = chain(), layer(4, exclude_from_gradient_calc=rv.AFTER)
    built.net.add_linear_processing_pathway([built.hidden, normal(5, 4, 4), echo])
    built.learn(execution_mode=mode)
    close(built.weights(), by_torch().weights)
    close(echo.path_afferents[0].matrix.base, normal(5, 4, 4))
    close(echo.value, built.hidden.value @ normal(5, 4, 4))


def test_a_fixed_schedule_is_trained_through_and_an_open_one_is_refused(mode):
    hidden = layer(4, rv.Tanh, integrator_mode=True, reset_stateful_function_when=rv.AtTrialStart())
    built = chain(hidden)
    built.net.scheduler.add_condition(built.last, rv.AfterNCalls(hidden, 12))
    built.learn(execution_mode=mode)
    agrees(built, by_torch(lambda x: torch.tanh(x * (1 - 0.5**12))))
    settled = rv.Threshold(hidden, rv.VALUE, 0.1, ">", (0, 0))
    built.net.scheduler.add_condition(built.last, settled)
    with pytest.raises(rv.GradientError, match="depends on the data"):
        built.learn(execution_mode=mode)


def test_a_copy_takes_rates_by_the_projections_of_its_original():
    built = chain()
    twin = copy.deepcopy(built.net)
    data = {built.first: X}, {built.last: T}
    runs = twin.sweep(*data, learning_rate={built.links[0]: [0.1, 0.7]})
    twin.learn(*data, learning_rate={built.links[0]: 0.7})
    for net in (twin, runs[1]):
        close([link.matrix.base for link in net.projections], by_torch(rates=(0.7, 0.3)).weights)
    close(built.weights(), START)
