"""Contexts, what is visible when, and what is kept."""

import contextlib
import signal
import threading
import tracemalloc

import numpy as np
import pytest
from support.networks import START, T, X, by_torch, chain, close, integrator, layer

import ranvier as rv

SCALES = [*rv.LearningScale, None]


def forward(weights, x=X):
    return 1 / (1 + np.exp(-np.tanh(x @ weights[0]) @ weights[1]))


@pytest.mark.parametrize("is_recurrent", [False, True])
def test_state_starts_again_after_a_reset(is_recurrent, mode):
    doubling = integrator(1, rv.Linear(slope=2))
    node = rv.RecurrentTransferMechanism(auto=0.5) if is_recurrent else doubling
    net = rv.Composition([node])
    for _ in range(2):
        net.run({node: [1, 1]}, execution_mode=mode)
        net.reset()
    close(net.results.ravel(), [1, 1.5, 1, 1.5])


def test_what_was_learned_shows_at_once_and_in_any_later_run(mode):
    built, wanted = chain(), by_torch()
    built.learn(execution_mode=mode)
    close([link.matrix.base for link in built.links], wanted.weights)
    close(built.last.value, wanted.outputs[-1:])
    close(built.run(execution_mode=rv.ExecutionMode.Python), forward(wanted.weights)[-1:])


def set_in_context(link, matrix, net):
    link.parameters.matrix.set(matrix, net)


def set_base(link, matrix, net):
    link.matrix.base = matrix


def edit_in_place(link, matrix, net):
    link.matrix.base[:] = matrix


@pytest.mark.parametrize("change", [set_in_context, set_base, edit_in_place])
def test_changed_weights_take_effect_between_calls_and_within_one(change, mode):
    built = chain()

    def start_again():
        for link, matrix in zip(built.links, START, strict=True):
            change(link, matrix, built.net)

    built.learn(execution_mode=mode)
    start_again()
    built.learn(execution_mode=mode)
    close(built.weights(), by_torch().weights)
    built.learn(
        call_before_minibatch=start_again,
        synch_projection_matrices_with_torch=rv.MINIBATCH,
        execution_mode=mode,
    )
    close(built.weights(), by_torch(x=X[-1:], t=T[-1:]).weights)


def test_weights_saved_before_learning_can_be_loaded_after_it(mode, tmp_path):
    built = chain()
    outer = rv.AutodiffComposition([built.net], learning_rate=0.3)
    path = outer.save(tmp_path / "start.pnl")
    for _ in range(2):
        outer.load(path)
        outer.learn(X, T, execution_mode=mode)
    close(built.weights(), by_torch().weights)


def test_a_trained_network_keeps_its_weights_when_nested_or_edited(mode):
    built, wanted = chain(), by_torch().weights
    built.learn(execution_mode=mode)
    outer = rv.Composition([layer(2), built.net])
    close(outer.run(X, execution_mode=mode), forward(wanted)[-1:])
    built.net.add_linear_processing_pathway([built.last, extra := layer(3, rv.Linear(slope=2))])
    close(built.run(execution_mode=mode), 2 * forward(wanted)[-1:])
    built.net.remove_node(extra)
    close(built.run(execution_mode=mode), forward(wanted)[-1:])


def test_contexts_keep_weights_optimizer_state_and_results_apart(mode):
    built = chain(optimizer_type="adam")
    for subject in ("a", rv.Context("b"), "a"):
        built.learn(context=subject, execution_mode=mode)
    close(built.weights("a"), by_torch(optimizer="Adam", epochs=2).weights)
    close(built.weights("b"), by_torch(optimizer="Adam").weights)
    close(built.weights(built.net), START)
    assert [len(built.net.parameters.results.get(name)) for name in "ab"] == [10, 5]
    assert built.net.most_recent_context.execution_id == "a"
    with pytest.raises(rv.NotFoundError, match="has not run in the context 'c'"):
        built.weights("c")


def test_compositions_of_one_name_share_no_state():
    node = integrator()
    nets = [rv.Composition([node], name="same") for _ in range(2)]
    assert [net.run({node: 2}).item() for net in (*nets, *nets)] == [1, 1, 1.5, 1.5]


def test_training_adds_nothing_to_the_graph():
    built = chain()
    built.learn()
    assert built.net.nodes == [built.first, built.hidden, built.last]
    (target,) = built.net.infer_backpropagation_learning_pathways(rv.ExecutionMode.PyTorch)
    assert built.net.nodes[f"TARGET for {built.last.name}"] is target


@pytest.mark.parametrize("scale", SCALES)
def test_synch_says_what_callbacks_see(scale, mode):
    built, seen = chain(), []
    names = ("projection_matrices", "node_values", "node_variables")

    def look():
        seen.append([built.weights()[1], built.last.value, built.last.variable])

    scales = {f"synch_{name}_with_torch": scale for name in names}
    built.learn(X[:2], T[:2], epochs=2, call_after_minibatch=look, execution_mode=mode, **scales)
    shown = {rv.EPOCH: [0, 0, 2, 2], rv.RUN: [0] * 4, None: [0] * 4}.get(scale, [1, 2, 3, 4])
    for (weights, value, variable), steps in zip(seen, shown, strict=True):
        patterns = np.arange(steps) % 2
        wanted = by_torch(x=X[patterns], t=T[patterns]) if steps else None
        close(weights, wanted.weights[1] if wanted else START[1])
        close(value, wanted.outputs[-1:] if wanted else [[0.5] * 3])
        close(1 / (1 + np.exp(-variable)), value)
    close(built.weights(), by_torch(x=X[:2], t=T[:2], epochs=2).weights)


@pytest.mark.parametrize("scale", SCALES)
def test_synch_of_results(scale, mode):
    built, seen = chain(synch_results_with_torch=scale), []

    def look():
        seen.append(len(built.net.results))

    built.learn(X[:2], T[:2], epochs=2, call_after_minibatch=look, execution_mode=mode)
    assert seen == {rv.EPOCH: [0, 0, 2, 2], rv.RUN: [0] * 4, None: [0] * 4}.get(scale, [1, 2, 3, 4])
    assert len(built.net.results) == (4 if scale else 0)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("name", ["losses", "targets", "sample_values"])
def test_retention(name, scale, mode):
    built, wanted = chain(**{f"retain_torch_{name}": scale}), by_torch(epochs=2, batch=2)
    built.learn(epochs=2, minibatch_size=2, execution_mode=mode)
    kept = getattr(built.net, f"torch_{name}")
    spans = {rv.EPOCH: 2, rv.RUN: 1}.get(scale, 6)
    if scale is None:
        assert len(kept) == 0
    elif name == "losses":
        sizes = np.tile([2, 2, 1], 2).reshape(spans, -1)
        close(kept, np.average(wanted.losses.reshape(spans, -1), 1, sizes, keepdims=True))
    else:
        rows = np.tile(T, (2, 1)) if name == "targets" else wanted.outputs
        by_step = np.split(rows[:, None, None], [2, 4, 5, 7, 9])
        close(kept, by_step[6 // spans - 1 :: 6 // spans])
    close(built.net.trial_losses, wanted.losses[3:])


def test_memory_does_not_grow_with_the_steps_when_nothing_is_kept():
    names = ("retain_torch_losses", "retain_torch_targets", "retain_torch_sample_values")
    built = chain(synch_results_with_torch=None, **dict.fromkeys(names))
    built.learn(epochs=100)
    tracemalloc.start()
    built.learn(epochs=100_000)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 100_000


def test_losses_can_be_cleared_and_refreshed():
    built, fresh = chain(), chain(refresh_losses=True)
    for _ in range(2):
        built.learn()
        fresh.learn()
    close(fresh.net.torch_losses, built.net.torch_losses[5:])
    built.net.clear_losses()
    assert len(built.net.torch_losses) == 0


def test_callbacks_come_in_order_and_change_no_result(mode):
    built, calls = chain(), []
    marks = {"minibatch": "[]", "trial": "()", "pass": "{}", "time_step": "<>"}
    hooks = {
        f"call_{when}_{span}": lambda mark=mark: calls.append(mark)
        for span, pair in marks.items()
        for when, mark in zip(("before", "after"), pair, strict=True)
    }
    built.learn(X[:3], T[:3], minibatch_size=2, execution_mode=mode, **hooks)
    assert "".join(calls) == "[@@][@]".replace("@", "({<><><>})")
    close(built.weights(), by_torch(x=X[:3], t=T[:3], batch=2).weights)


def test_an_error_in_a_callback_keeps_the_finished_steps(mode):
    built, left = chain(), iter(range(2))
    with pytest.raises(ZeroDivisionError):
        built.learn(call_after_minibatch=lambda: 1 / (1 - next(left)), execution_mode=mode)
    close(built.weights(), by_torch(x=X[:2], t=T[:2]).weights)
    assert len(built.net.results) == 2


@contextlib.contextmanager
def pressing_ctrl_c():
    """Send SIGINT soon, and again until it takes effect."""

    def press():
        wait = 0.05
        while not is_over.wait(wait):
            signal.raise_signal(signal.SIGINT)
            wait = 5

    # A process that was started in the background inherits an ignored SIGINT.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    is_over = threading.Event()
    try:
        threading.Thread(target=press).start()
        yield
    finally:
        is_over.set()
        signal.signal(signal.SIGINT, inherited)


def test_ctrl_c_leaves_whole_steps_and_training_goes_on_as_if_unbroken(mode):
    options = {"optimizer_type": "adam", "learning_rate": 1e-4, "seed": 1}
    how = {"randomize_minibatches": True, "execution_mode": mode}
    built, unbroken = chain(**options), chain(**options)
    built.learn(steps=1, **how)
    with pytest.raises(KeyboardInterrupt), pressing_ctrl_c():
        built.learn(epochs=10**12, **how)
    built.learn(steps=3, **how)
    unbroken.learn(steps=len(built.net.torch_losses), **how)
    close(built.weights(), unbroken.weights(), 0)
    close(built.net.results, unbroken.net.results, 0)


def noisy(seed=0):
    return chain(layer(4, [rv.Tanh, rv.Dropout(p=0.3)], noise=rv.NormalDist()), seed=seed)


def test_noise_follows_the_seed_and_evaluation_leaves_training_alone(mode):
    plain, watched, other = noisy(), noisy(), noisy(seed=1)
    plain.learn(epochs=2, execution_mode=rv.ExecutionMode.Python)
    other.learn(epochs=2, execution_mode=mode)
    watched.learn(epochs=2, call_after_minibatch=watched.run, execution_mode=mode)
    close(watched.weights(), plain.weights())
    assert not np.allclose(other.weights()[0], plain.weights()[0])


def test_noise_can_be_switched_apart_from_training(mode):
    built = noisy()
    assert not np.allclose(built.run(execution_mode=mode), built.run(execution_mode=mode))
    built.hidden.noise = 0
    close(built.run(execution_mode=mode), forward(START)[-1:])


def test_draws_have_their_distributions():
    normal = layer(2000, noise=rv.NormalDist(mean=1, standard_deviation=2))
    uniform, dropped = (
        layer(2000, noise=rv.UniformDist(low=2, high=3)),
        layer(2000, rv.Dropout(p=0.2)),
    )
    ones = rv.ProcessingMechanism(default_variable=np.ones(2000))
    net = rv.AutodiffComposition([[normal], [uniform], [ones, dropped]], seed=0)
    net.learn({}, {dropped: np.zeros(2000)}, learning_rate=False)
    close([normal.value.mean(), normal.value.std()], [1, 2], 0.06)
    close(np.quantile(uniform.value, [0, 0.5, 1]), [2, 2.5, 3], 0.02)
    assert set(dropped.value[0]) == {0, 1.25}
    close(dropped.value.mean(), 1, 0.02)


def test_new_rates_weights_and_parameters_compile_nothing(monkeypatch):
    built = chain(layer(4, rv.Tanh(gain=2)))
    built.learn()
    monkeypatch.delattr("ranvier.training.plan.compile_program")
    built.net.learning_rate, built.hidden.function.gain.base = 0.1, 1
    for link, matrix in zip(built.links, START, strict=True):
        link.matrix.base = matrix
    built.learn()
    close(built.weights(), by_torch(rates=(0.1, 0.1)).weights)
