"""GRUComposition against torch, and EMComposition against PsyNeuLink and torch."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import ranvier as rv

RECORDED = json.loads(Path(__file__).with_name("episodic_expected.json").read_text("utf-8"))
QUERIES = [np.array(field) for field in RECORDED["queries"]]
ENTRIES = RECORDED["cases"]["weighted"]["options"]["memory_template"]
X, T = (np.random.default_rng(seed).normal(size=(12, n)) for seed, n in enumerate((3, 5)))


def torch_gru(bias):
    torch.manual_seed(0)
    return torch.nn.GRU(3, 5, bias=bias, dtype=torch.float64)


@pytest.mark.parametrize("bias", [False, True])
def test_a_gru_equals_torch_in_outputs_and_gradients(bias, mode):
    reference, gru = torch_gru(bias), rv.GRUComposition(3, 5, bias, learning_rate=0.5)
    gru.set_weights_from_torch(reference)
    gru.learn({gru.input_node: X}, {gru.output_node: T}, minibatch_size=4, execution_mode=mode)

    optimizer, state, outputs = torch.optim.SGD(reference.parameters(), 0.5), None, []
    for x, t in zip(torch.tensor(X).split(4), torch.tensor(T).split(4), strict=True):
        y, state = reference(x, state)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(y, t).backward()
        optimizer.step()
        state, outputs = state.detach(), [*outputs, *y.tolist()]
    np.testing.assert_allclose(gru.results[:, 0], outputs, atol=1e-12)
    trained = rv.GRUComposition(3, 5, bias)
    trained.set_weights_from_torch(reference)
    assert len(gru.biases) == 6 * bias
    for ours, theirs in zip(gru.projections, trained.projections, strict=True):
        np.testing.assert_allclose(ours.matrix.base, theirs.matrix.base, atol=1e-12)


def test_gradients_pass_through_a_nested_gru(mode):
    reference, gru = torch_gru(True), rv.GRUComposition(3, 5, bias=True)
    gru.set_weights_from_torch(reference)
    first, last = rv.TransferMechanism(input_shapes=5), rv.TransferMechanism(input_shapes=3)
    into = rv.MappingProjection(matrix=X[:5])
    net = rv.AutodiffComposition([first, into, gru, X[5:10], last], learning_rate=1)
    net.learn(T, X, minibatch_size=12, sequence_length=6, execution_mode=mode)

    w = torch.tensor(X[:5], requires_grad=True)
    outputs = torch.cat([reference(part @ w)[0] for part in torch.tensor(T).split(6)])
    torch.nn.functional.mse_loss(outputs @ torch.tensor(X[5:10]), torch.tensor(X)).backward()
    np.testing.assert_allclose(into.matrix.base, X[:5] - w.grad.numpy(), atol=1e-12)
    wanted = (reference.weight_hh_l0 - reference.weight_hh_l0.grad)[10:].T
    np.testing.assert_allclose(gru.wts_hn.matrix.base, wanted.detach(), atol=1e-12)


def test_reset_clears_a_gru():
    gru = rv.GRUComposition(3, 5, seed=0)
    gru.run(X)
    gru.reset()
    gru.run(X)
    np.testing.assert_array_equal(gru.results[:12], gru.results[12:])


def fed(memory, trials=slice(None)):
    return {node: field[trials] for node, field in zip(memory.input_nodes, QUERIES, strict=True)}


def flat(trials):
    return np.array([np.concatenate(list(trial)) for trial in trials])


@pytest.mark.parametrize("name", RECORDED["cases"])
def test_episodic_memory_matches_psyneulink(name, mode):
    case = RECORDED["cases"][name]
    memory = rv.EMComposition(field_names=["A", "B", "V"], **case["options"])
    memory.run(fed(memory), execution_mode=mode)
    # While any entry is empty, PsyNeuLink divides by its length and retrieves only zeros.
    full = {"defaults": 4, "partly filled": 2}.get(name, 0)
    assert not np.any(case["results"][:full])
    np.testing.assert_allclose(flat(memory.results)[full:], case["results"][full:], atol=1e-9)
    np.testing.assert_allclose(flat(memory.memory), case["memory"], atol=1e-12)


def test_an_entry_is_recalled_while_the_memory_is_mostly_empty(mode):
    memory = rv.EMComposition([[0, 0, 0], [0, 0]], 50, memory_decay_rate=0)
    memory.run(
        {"0 [QUERY]": [[1, 2, 3]] * 2, "VALUE [VALUE]": [[4, 5], [0, 0]]}, execution_mode=mode
    )
    np.testing.assert_allclose(flat(memory.results), [[0] * 5, [1, 2, 3, 4, 5]])
    memory.clear_memory()
    assert not flat(memory.memory).any()


def test_field_weights_learn_and_storage_follows_the_step(mode):
    memory = rv.EMComposition(
        ENTRIES,
        fields={"A": (3, True, False), "B": (1, 0.1, False), "V": (None, False, True)},
        softmax_gain=2,
        memory_decay_rate=0,
        learning_rate=0.5,
    )
    targets = QUERIES[1]
    memory.learn(fed(memory), {memory.retrieved_nodes[2]: targets}, execution_mode=mode)

    fields = [torch.tensor(field, dtype=torch.float64) for field in zip(*ENTRIES, strict=True)]
    weights = torch.tensor([0.75, 0.25], dtype=torch.float64, requires_grad=True)
    for *entry, target in zip(*map(torch.tensor, [*QUERIES, targets]), strict=True):
        matches = [torch.cosine_similarity(fields[key], entry[key][None]) for key in (0, 1)]
        retrieved = torch.softmax(2 * weights @ torch.stack(matches), 0) @ fields[2]
        (slope,) = torch.autograd.grad(((retrieved - target) ** 2).mean(), weights)
        weights = weights - torch.tensor([0.5, 0.1], dtype=torch.float64) * slope
        weakest = sum(field.norm(dim=1) for field in fields).argmin()
        for field, vector in zip(fields, entry, strict=True):
            field[weakest] = vector
    assert memory.field_weights == [*map(pytest.approx, weights.tolist()), None]
    np.testing.assert_allclose(flat(memory.memory), torch.hstack(fields))


def test_storage_is_as_likely_as_asked_and_agrees_across_modes(mode):
    def stored(mode):
        memory = rv.EMComposition((2, 1), 400, storage_prob=0.3, memory_decay_rate=0, seed=1)
        memory.run({memory.input_nodes[0]: np.arange(1, 401)}, execution_mode=mode)
        return memory.memory[:, 0, 0]

    assert 95 < np.count_nonzero(stored(mode)) < 145
    np.testing.assert_array_equal(stored(mode), stored(rv.ExecutionMode.LLVMRun))


def nested_models():
    gru = rv.GRUComposition(3, 5, bias=True)
    memory = rv.EMComposition([[0] * 5, [0] * 5, [0] * 5], 6, storage_prob=0.8, softmax_gain=3)
    last = rv.TransferMechanism(input_shapes=5)
    return rv.AutodiffComposition([gru, memory, last], "adam", learning_rate=0.05, seed=0)


@pytest.mark.parametrize("way", ["checkpoint", "pickle"])
def test_models_go_on_after_being_stored(way, tmp_path):
    net = nested_models()
    net.learn(X, T, minibatch_size=2)
    if way == "pickle":
        twin = pickle.loads(pickle.dumps(net))
    else:
        net.checkpoint(tmp_path / "net.ranvier")
        twin = rv.restore(tmp_path / "net.ranvier")
    for each in (net, twin):
        each.learn(X, T, minibatch_size=2)
    np.testing.assert_array_equal(twin.results, net.results)
    np.testing.assert_array_equal(twin.nodes[1].memory, net.nodes[1].memory)
    assert twin.nodes[1].field_weights == net.nodes[1].field_weights != [0.5, 0.5, None]
    assert twin.nodes[0].wts_hr.shape == (5, 5)


def test_models_can_be_swept():
    runs = nested_models().sweep(inputs=X, targets=T, minibatch_size=2, learning_rate=[0.01, 0.05])
    alone = nested_models()
    alone.learn(X, T, minibatch_size=2)
    np.testing.assert_allclose(runs[1].nodes[1].memory, alone.nodes[1].memory, atol=1e-9)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rv.GRUComposition(3, 0), "hidden_size"),
        (lambda: rv.GRUComposition(3, 5, num_layers=2), "num_layers"),
        (lambda: rv.GRUComposition(3, 4).set_weights_from_torch(torch_gru(False)), "shape"),
        (lambda: rv.GRUComposition(3, 5).set_weights_from_torch(torch_gru(True)), "bias=False"),
        (lambda: rv.EMComposition([1, 2]), "memory_template"),
        (lambda: rv.EMComposition(ENTRIES, memory_capacity=2), "4 entries"),
        (lambda: rv.EMComposition((2, 3), 10**12), "lower its capacity"),
        (lambda: rv.EMComposition((2, 3), field_weights=[1, 1, 1]), "each of the 2 fields"),
        (lambda: rv.EMComposition((2, 3), field_weights=[None, None]), "at least one key"),
        (lambda: rv.EMComposition((2, 3), field_names=["a", "a"]), "different name"),
        (lambda: rv.EMComposition((2, 3), storage_prob=2), "storage_prob"),
        (lambda: rv.EMComposition((2, 3), softmax_gain="steep"), "softmax_gain"),
        (lambda: rv.EMComposition(use_gating_for_weighting=True), "use_gating_for_weighting"),
    ],
)
def test_impossible_settings_are_named(make, message):
    with pytest.raises(rv.RanvierError, match=message):
        make()


def keeping(**options):
    options = {"memory_decay_rate": 0, "softmax_threshold": None, "memory_fill": 0.01, **options}
    return rv.EMComposition([[0, 0], [0, 0], [0, 0]], 8, learning_rate=0.1, seed=0, **options)


def lesson(memory, trials=2):
    fields = [field[:trials, :2] for field in QUERIES]
    return [
        dict(zip(nodes, fields, strict=True))
        for nodes in (memory.input_nodes, memory.retrieved_nodes)
    ]


def stored(memory):
    return int((memory.memory != 0.01).any((1, 2)).sum())


@pytest.mark.parametrize(
    ("when", "counts"),
    [(rv.FIRST, [1, 1, 1, 2, 2, 2]), (rv.LAST, [0, 0, 1, 1, 1, 2]), (rv.ALL, [1, 2, 3, 4, 5, 6])],
)
def test_a_trial_is_stored_after_the_chosen_optimization(when, counts, mode):
    stepwise, whole = keeping(store_on_optimization=when), keeping(store_on_optimization=when)
    options = {"optimizations_per_minibatch": 3, "execution_mode": mode}
    whole.learn(*lesson(whole), **options)
    for step, count in enumerate(counts):
        if step == 1:
            rest = stepwise.sweep(*lesson(stepwise), seeds=[0, 1], **options)
        stepwise.learn(*lesson(stepwise), steps=1, **options)
        assert stored(stepwise) == count
    for other in (stepwise, rest[0]):
        np.testing.assert_allclose(other.memory, whole.memory, atol=1e-12)
        np.testing.assert_allclose(other.torch_losses, whole.torch_losses, atol=1e-12)


def test_entries_last_through_nesting_and_are_kept_by_context():
    memory = keeping()
    memory.run(lesson(memory)[0])
    outer = rv.Composition([memory])
    outer.run(lesson(memory, 1)[0])
    assert stored(memory) == 3
    memory.clear_memory()
    assert stored(memory) == 0
    assert (memory.parameters.memory.get(memory) != 0.01).any((1, 2)).sum() == 2


def test_a_memory_follows_settings_that_are_assigned():
    settings = {"normalize_memories": False, "softmax_threshold": 0.3, "softmax_choice": rv.ARG_MAX}
    for name, value in settings.items():
        given, assigned, default = keeping(**{name: value}), keeping(), keeping()
        setattr(assigned, name, value)
        for memory in (given, assigned, default):
            memory.run(lesson(memory, 5)[0])
        assert assigned.results.tolist() == given.results.tolist() != default.results.tolist()


def test_bad_arguments_of_a_memory_are_named():
    with pytest.raises(rv.SettingError, match="memory_decay_rate"):
        keeping(memory_decay_rate=np.array([0.1, 0.2]))
    with pytest.raises(TypeError, match="softmax_gain"):
        keeping(softmax_gian=2)


def filled(seed):
    """A memory with one given entry and random others, nested in a network with a seed."""
    memory = rv.EMComposition([[[1, 2], [3, 4]]], 3, memory_fill=(0.2, 0.4), field_weights=[1, 1])
    return rv.AutodiffComposition(nodes=[memory], seed=seed, learning_rate=0.1), memory


def test_the_seed_of_an_outer_network_fixes_the_filling():
    (net, memory), (_twin, same), (_other, different) = filled(1), filled(1), filled(2)
    start = memory.memory
    assert start[0].tolist() == [[1, 2], [3, 4]]
    assert ((start[1:] >= 0.2) & (start[1:] <= 0.4)).all()
    assert (start == same.memory).all()
    assert (start[1:] != different.memory[1:]).all()
    net.run({node: [[5, 6]] for node in memory.input_nodes})
    memory.clear_memory()
    assert (memory.memory == start).all()


def test_a_swept_seed_fills_the_memory_as_it_would_alone():
    def data(memory):
        rows = [[0.5, -1.0], [1.0, 0.3]]
        ends = {"inputs": memory.input_nodes, "targets": memory.retrieved_nodes}
        return {kind: dict.fromkeys(nodes, rows) for kind, nodes in ends.items()}

    net, memory = filled(None)
    runs = net.sweep(**data(memory), seeds=[3, 4])
    for losses, seed in zip(runs.losses, [3, 4], strict=True):
        alone, memory = filled(seed)
        alone.learn(**data(memory))
        np.testing.assert_allclose(losses, np.ravel(alone.torch_losses), rtol=1e-9)


# The last value that PsyNeuLink 0.21 retrieves. The second key is a single number.
@pytest.mark.parametrize(
    ("kind", "options", "wanted"),
    [
        ("EMComposition", {}, [1.1568439221, 1.1838781447]),
        ("EMComposition", {"softmax_gain": rv.ADAPTIVE}, [1.1706421265, 1.1918902137]),
        ("EMComposition", {"softmax_choice": rv.MAX_VAL}, [0.0, 0.2422219821]),
        ("EMComposition_Proj", {"memory_decay_rate": 0.8}, [1.2295187288, 1.2606671052]),
    ],
)
def test_variants_of_the_memory_match_psyneulink(kind, options, wanted, mode, tmp_path):
    entries = [[[1, 2], [3], [1, 0]], [[2, -1], [5], [0, 1]], [[0.5, 0.5], [-1], [2, 2]]]
    memory = rv.restore(getattr(rv, kind)(entries, **options).checkpoint(tmp_path / "memory"))
    trials = [[[1, 1], [2, 0]], [[4], [1]], [[3, 3], [4, 4]]]
    memory.run(dict(zip(memory.input_nodes, trials, strict=True)), execution_mode=mode)
    np.testing.assert_allclose(memory.results[-1][-1], wanted, atol=1e-9)


def test_a_probabilistic_choice_draws_entries_by_their_shares():
    memory = rv.EMComposition(
        [[[0, 0], [1]], [[2, 1], [2]]],
        scores_metric=rv.L0,
        softmax_choice=rv.PROBABILISTIC,
        softmax_gain=3,
        storage_prob=0,
        seed=0,
    )
    memory.run({memory.input_nodes[0]: [[1, 0]]}, num_trials=2000)
    values = flat(memory.results)[:, 2]
    assert set(values) == {1, 2}
    assert np.mean(values == 1) == pytest.approx(1 / (1 + np.exp(-1)), abs=0.03)


def test_the_gradient_reaches_what_a_minibatch_stored_if_storage_is_differentiable(mode):
    options = {"memory_fill": 0.01, "memory_decay_rate": 0, "softmax_threshold": None}
    memory = rv.EMComposition((2, 2), 4, differentiable_storage=True, **options)
    source, start = rv.ProcessingMechanism(input_shapes=2), np.array([[1.0, 0.5], [-0.5, 2.0]])
    answer = rv.ProcessingMechanism(input_shapes=2)
    net = rv.AutodiffComposition(nodes=[source, memory, answer], learning_rate=1.0)
    net.add_projection(rv.MappingProjection(source, memory.input_nodes[0], learnable=False))
    link = net.add_projection(rv.MappingProjection(source, memory.input_nodes[1], start))
    for node, matrix in zip(memory.retrieved_nodes, [np.zeros((2, 2)), np.eye(2)], strict=True):
        net.add_projection(rv.MappingProjection(node, answer, matrix, learnable=False))
    x = QUERIES[0][:3, :2]
    net.learn({source: x}, {answer: x}, minibatch_size=3, execution_mode=mode)

    weights, loss = torch.tensor(start, requires_grad=True), 0
    keys, values = ([torch.full((2,), 0.01, dtype=torch.float64)] * 4 for _ in range(2))
    for trial, cue in enumerate(torch.tensor(x)):
        shares = torch.softmax(torch.cosine_similarity(torch.stack(keys), cue[None]), 0)
        loss = loss + ((shares @ torch.stack(values) - cue) ** 2).mean() / 3
        keys[trial], values[trial] = cue, cue @ weights
    (slope,) = torch.autograd.grad(loss, weights)
    np.testing.assert_allclose(start - link.matrix.base, slope, atol=1e-9)


def test_a_memory_describes_its_fields():
    fields = {"A": (3, 0.1, False), "V": (None, False, True), "B": (0, False, False)}
    with pytest.warns(UserWarning, match=r"keys \['B'\]"):
        memory = rv.EMComposition([[0, 0], [0], [0, 0, 0]], 4, fields=fields)
    assert (memory.key_names, memory.value_names, memory.num_keys) == (["A", "B"], ["V"], 2)
    assert memory.learn_field_weights == [0.1, False, False]
    assert memory.target_fields == [False, True, False]
    key, value = memory.fields["B"], memory.fields[1]
    assert (key.type, key.weight, key.memories.shape) == (rv.FieldType.KEY, 0, (4, 3))
    assert key.weight_node is memory.field_weight_nodes[1]
    assert (value.type, value.weight_node) == (rv.FieldType.VALUE, None)
