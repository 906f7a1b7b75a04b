"""Buffers and associative memories, against plain Python lists, in every mode and driver."""

import copy
import pickle

import numpy as np
import pytest

import ranvier as rv

MODES = list(rv.ExecutionMode)
A, B, C = [[1, 2, 3], [4, 5]], [[9, 1, 1], [0, 7]], [[1, 2, 3], [8, 0]]


def flat(entries):
    return [np.concatenate(list(entry)).tolist() for entry in entries]


def euclidean():
    return rv.Distance(metric=rv.EUCLIDEAN)


def recalled_by_a_list(cues, distance, capacity, stored=lambda cue: cue):
    entries, results = [], []
    for cue in cues:
        results.append(min(entries, key=lambda e: distance(cue, e), default=np.zeros_like(cue)))
        if all(distance(stored(cue), entry) > 1e-12 for entry in entries):
            entries = [*entries, stored(cue)][-capacity:]
    return np.array(results), np.array(entries)


def network(function, **arguments):
    node = rv.EpisodicMemoryMechanism(input_shapes=[3, 3], function=function, **arguments)
    return node, rv.Composition([node], seed=0)


@pytest.fixture
def cues():
    rng = np.random.default_rng(0)
    return rng.normal(size=(9, 2, 3))[rng.integers(9, size=30)]


def cosine(a, b):
    return 1 - abs(np.vdot(a, b)) / np.linalg.norm(a) / np.linalg.norm(b)


CASES = {
    "whole": (lambda: rv.ContentAddressableMemory(max_entries=5), cosine, lambda cue: cue),
    "by field": (
        lambda: rv.ContentAddressableMemory(
            max_entries=5, distance_field_weights=[2, 0.5], distance_function=euclidean(), rate=0.5
        ),
        lambda a, b: np.linalg.norm(a - b, axis=1) @ [2, 0.5],
        lambda cue: cue / 2,
    ),
    "own code": (
        lambda: rv.ContentAddressableMemory(
            max_entries=5,
            distance_function=lambda pair: abs(pair[0] - pair[1]).max(),
            selection_function=lambda distances: 1.0 * (distances == distances.min()),
        ),
        lambda a, b: abs(a - b).max(),
        lambda cue: cue,
    ),
    "dictionary": (
        lambda: rv.DictionaryMemory(max_entries=5, noise=[0.1, 0.2, 0.3]),
        lambda a, b: cosine(a[0], b[0]),
        lambda cue: cue + np.array([[0.1, 0.2, 0.3], [0, 0, 0]]),
    ),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("case", CASES)
def test_a_memory_retrieves_what_a_list_would(case, mode, cues):
    make, distance, stored = CASES[case]
    node, net = network(make())
    net.run({node: cues}, execution_mode=mode)
    results, entries = recalled_by_a_list(cues, distance, 5, stored)
    np.testing.assert_allclose(net.results, results, atol=1e-12)
    np.testing.assert_allclose(node.memory, entries, atol=1e-12)


@pytest.mark.parametrize("case", CASES)
def test_a_memory_goes_on_after_a_copy_and_a_checkpoint(case, cues, tmp_path):
    node, net = network(CASES[case][0](), memory=cues[:1] + 1)
    net.run({node: cues[:10]})
    net.checkpoint(tmp_path / "memory")
    twins = [copy.deepcopy(net), pickle.loads(pickle.dumps(net)), rv.restore(tmp_path / "memory")]
    net.run({node: cues[10:]})
    for twin in twins:
        twin.run({twin.nodes[0]: cues[10:]})
        np.testing.assert_array_equal(twin.results[-20:], net.results[-20:])
        twin.reset()
        np.testing.assert_array_equal(twin.nodes[0].memory, cues[:1] + 1)


def test_draws_agree_between_modes_and_outlast_a_checkpoint(cues, tmp_path):
    noise = rv.NormalDist(standard_deviation=0.1)
    node, net = network(
        rv.ContentAddressableMemory(retrieval_prob=0.7, storage_prob=0.4, noise=noise)
    )
    net.checkpoint(tmp_path / "memory")
    net.run({node: np.tile(cues, (10, 1, 1))})
    assert 95 < len(node.memory) < 145
    assert 0.6 < net.results.any(axis=(1, 2)).mean() < 0.8
    for mode in MODES:
        twin = rv.restore(tmp_path / "memory")
        twin.run({twin.nodes[0]: cues}, execution_mode=mode)
        np.testing.assert_allclose(twin.results, net.results[:30], atol=1e-9)


def test_simulations_vary_the_parameters_of_a_memory(cues):
    node, net = network(rv.ContentAddressableMemory(max_entries=5), name="store")
    sims = net.simulate({node: cues}, repeats=9, parameters={"store.storage_prob": [0, 1]})
    never, always = sims[node.output_ports[1]]
    assert not never.any()
    np.testing.assert_allclose(always[8], recalled_by_a_list(cues, cosine, 5)[0][:, 1])


def test_a_distance_in_python_is_asked_about_entries_only(cues):
    def distance(pair):
        return max(abs(a - b) for a, b in zip(*pair, strict=True))

    node, net = network(rv.ContentAddressableMemory(max_entries=5, distance_function=distance))
    with pytest.warns(UserWarning, match="Python"):
        net.run({node: cues})
    wanted, _ = recalled_by_a_list(cues, lambda a, b: abs(a - b).max(), 5)
    np.testing.assert_allclose(net.results, wanted)


@pytest.mark.parametrize("gain", [-3.0, 2.0])
def test_a_softmax_weighs_the_entries_and_no_empty_place(gain):
    memory = rv.ContentAddressableMemory(
        initializer=[A, B], distance_function=euclidean(), selection_function=rv.SoftMax(gain=gain)
    )
    distances = np.linalg.norm(np.array(flat([A, B])) - flat([C]), axis=1)
    shares = np.exp(gain * distances) / np.exp(gain * distances).sum()
    np.testing.assert_allclose(flat([memory.retrieve(C)])[0], shares @ flat([A, B]))
    np.testing.assert_allclose(memory.distances_to_entries, distances)
    assert (memory.selection_type, memory.memory_num_entries) == (rv.WEIGHTED, 2)


@pytest.mark.parametrize(("mode", "wanted"), [(rv.MIN_VAL, A), (rv.MAX_ABS_INDICATOR, B)])
def test_any_mode_of_one_hot_selects(mode, wanted):
    memory = rv.ContentAddressableMemory(
        initializer=[A, B], selection_function=rv.OneHot(mode=mode)
    )
    assert flat([memory.get_memory(A)]) == flat([wanted])


def test_a_query_learns_by_the_gradient_of_a_weighted_retrieval():
    function = rv.ContentAddressableMemory(
        initializer=[[[1, 0]], [[0, 1]]],
        storage_prob=0,
        distance_function=euclidean(),
        selection_function=rv.SoftMax(gain=-4),
    )
    source, node = rv.ProcessingMechanism(), rv.EpisodicMemoryMechanism(function=function)
    start = np.array([[0.7, 0.2]])
    link = rv.MappingProjection(matrix=start)
    rv.AutodiffComposition([source, link, node], learning_rate=1.0).learn([[1]], [[0, 1]])

    def loss(query):
        grown = np.exp(-4 * np.linalg.norm(np.eye(2) - query, axis=1))
        return ((grown / grown.sum() - [0, 1]) ** 2).mean()

    slopes = [(loss(start + step) - loss(start - step)) / 2e-6 for step in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(start - link.matrix.base, [slopes], atol=1e-7)


def test_ties_duplicates_and_overwriting():
    memory = rv.DictionaryMemory(initializer=[A, B, C], duplicate_keys=True, seed=0)
    drawn = [memory.get_memory(A[0])[1][0] for _ in range(24)]
    assert set(drawn) == {4, 8}
    for rule, wanted in ((rv.OLDEST, A), (rv.NEWEST, C)):
        memory.equidistant_keys_select = rule
        assert flat([memory.get_memory(A[0])]) == flat([wanted])
    memory.duplicate_keys = False
    with pytest.warns(UserWarning, match="zeros were retrieved"):
        assert flat([memory(A)]) == [[0] * 5]
    memory.delete_from_memory(C, key_only=False)
    memory.duplicate_keys = rv.OVERWRITE
    assert flat([memory(C)]) == flat([A])
    assert flat(memory.memory) == flat([C, B])


def test_editing_the_entries():
    with pytest.warns(UserWarning, match="leaves out 1"):
        memory = rv.ContentAddressableMemory(initializer=[A, B, A])
    memory.add_to_memory([C, B])
    assert flat(memory.memory) == flat([A, B, C])
    assert flat([memory.get_memory([A[0], B[1]], field_weights=[None, 1])]) == flat([B])
    memory.max_entries = 2
    assert flat(memory.memory) == flat([B, C])
    memory.delete_from_memory(A, fields=0)
    assert flat(memory.memory) == flat([B])
    memory.reset()
    assert flat(memory.memory) == flat([A, B])
    memory.reset([C])
    node = rv.EpisodicMemoryMechanism(function=memory, input_ports=["cue", "item"])
    assert node.output_ports.names == ["RETRIEVED_cue", "RETRIEVED_item"]
    assert flat([node.execute(B)]) == flat([C])
    node.reset([])
    assert len(node.memory) == 0


def test_two_mechanisms_given_one_function_keep_their_own_entries():
    function = rv.DictionaryMemory(initializer=[A])
    first, second = (rv.EpisodicMemoryMechanism(function=function) for _ in range(2))
    first.execute(B)
    assert (len(first.memory), len(second.memory)) == (2, 1)
    assert second.function.distance_function.owner is second


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: rv.ContentAddressableMemory(initializer=[A])([[1, 2], [3, 4]]), "widths"),
        (lambda: rv.ContentAddressableMemory(initializer=[A, [[1], [2]]]), "widths"),
        (lambda: rv.ContentAddressableMemory()([[[1, 2]]]), "must be a vector"),
        (lambda: rv.ContentAddressableMemory(distance_field_weights=[1, 2, 3])(A), "2 fields"),
        (lambda: rv.ContentAddressableMemory(distance_function=rv.Linear)(A), "one number"),
        (lambda: rv.ContentAddressableMemory(selection_function=np.sum), "a weight for each"),
        (
            lambda: rv.ContentAddressableMemory(selection_function=lambda d: d - d.mean())(A),
            "empty",
        ),
        (lambda: rv.ContentAddressableMemory()(A, max_entries=3), "assign max_entries"),
        (lambda: rv.DictionaryMemory()([[1], [2], [3]]), "a key and a value"),
        (lambda: rv.ProcessingMechanism(function=rv.Buffer), "history="),
        (lambda: rv.Buffer(rate=[1, 2])([1, 2, 3]), "rate of Buffer"),
        (lambda: rv.EpisodicMemoryMechanism(input_shapes=[2, 2], memory=[A]), "widths"),
    ],
)
def test_mistakes_are_refused(make, words):
    with pytest.raises(rv.FunctionError, match=words):
        make()


def test_a_first_call_that_fails_leaves_the_fields_open():
    memory = rv.ContentAddressableMemory(distance_field_weights=[1, 2, 3])
    with pytest.raises(rv.FunctionError):
        memory(A)
    assert memory([[1, 2], [3, 4], [5, 6]]).shape == (3, 2)


def test_the_noise_of_a_buffer_may_differ_in_kind_by_unit():
    buffer = rv.Buffer(noise=[10, rv.UniformDist(low=2, high=3), lambda: 5])
    buffer([0, 0, 0])
    fixed, drawn, called = buffer([0, 0, 0])[0]
    assert (fixed, called) == (10, 5)
    assert 2 < drawn < 3


def test_ragged_lists_become_arrays_of_arrays():
    entries = rv.convert_all_elements_to_np_array([A, B])
    assert (entries.shape, entries[1, 1].tolist()) == ((2, 2), B[1])
    assert rv.convert_to_np_array(A, dimension=2).shape == (2,)
    assert rv.convert_to_np_array(3, dimension=2).tolist() == [[3]]


def test_a_buffer_without_history_keeps_all():
    buffer = rv.Buffer(rate=0.5, initializer=[8])
    for count in range(2, 7):
        assert len(buffer(8)) == count
    assert buffer.memory.ravel().tolist() == [0.25, 0.5, 1, 2, 4, 8]
    buffer.history = 2
    assert buffer(1).tolist() == [[4], [1]]


@pytest.mark.parametrize("mode", MODES)
def test_a_buffer_in_a_mechanism_ages_its_entries(mode):
    node = rv.ProcessingMechanism(input_shapes=2, function=rv.Buffer(history=3, noise=[10, 20]))
    net = rv.Composition([node])
    net.run([[1, 1], [2, 2]], execution_mode=mode)
    assert node.value.tolist() == [[11, 21], [2, 2], [0, 0]]
    net.run([[3, 3], [4, 4]], execution_mode=mode)
    assert node.value.tolist() == [[22, 42], [13, 23], [4, 4]]
    net.reset()
    assert not node.value.any()
