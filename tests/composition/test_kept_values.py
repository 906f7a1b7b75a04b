"""Draws stay, edits count, and each context and rule keeps its own."""

import copy
import operator

import numpy as np
import pytest
from support.networks import START, T, X, by_torch, chain, close, layer

import ranvier as rv
from ranvier import particles, rules


def reservoir(**options):
    fixed = rv.MappingProjection(matrix=rv.XavierMatrix(), learnable=False)
    pathway = [layer(2), fixed, layer(4, rv.Tanh), START[1], layer(3)]
    return rv.AutodiffComposition(pathway, learning_rate=0.1, **options), fixed


def nested_under_a_seed(net):
    rv.Composition([net], seed=3).run(X)
    return net


def reseeded(net):
    net.seed = 3
    return net


def swept(net):
    return net.sweep(X, T, seeds=[3, 4], randomize_minibatches=True)[1]


@pytest.mark.parametrize("later", [nested_under_a_seed, reseeded, swept])
@pytest.mark.parametrize("learns", [False, True])
def test_random_weights_that_a_call_has_used_stay(learns, later, tmp_path):
    net, fixed = reservoir()
    net.learn(X, T) if learns else net.run(X)
    before = fixed.matrix.base.copy()
    for each in (rv.restore(net.checkpoint(tmp_path / "c")), copy.deepcopy(net), net):
        close(later(each).projections[0].matrix.base, before, 0)


def test_members_of_sweeps_and_populations_keep_their_draws():
    net, _ = reservoir(seed=0)
    members = [net.sweep(X, T, seeds=[1, 2])[1], particles.Population(net, 2, seed=0)[0]]
    for member in members:
        before = member.projections[0].matrix.base.copy()
        close(reseeded(member).projections[0].matrix.base, before, 0)
    close(reseeded(net).projections[0].matrix.base, reservoir(seed=3)[1].matrix.base, 0)


def test_the_random_filling_of_a_memory_stays():
    memory = rv.EMComposition([[0, 0], [0, 0]], 3, memory_fill=(0, 1), seed=0)
    before = memory.memory
    memory.run({node: [1, 2] for node in memory.input_nodes})
    reseeded(memory).clear_memory()
    close(memory.memory, before, 0)


def test_an_outer_network_that_has_run_still_sees_what_a_nested_one_learns():
    link = rv.MappingProjection(matrix=rv.XavierMatrix())
    inner = rv.AutodiffComposition([layer(2), link, layer(3)], learning_rate=0.1)
    outer = rv.Composition([inner], seed=0)
    outer.run(X)
    inner.learn(X, T)
    close(outer.run(X), inner.run(X))


@pytest.mark.parametrize("context", [None, "other"])
@pytest.mark.parametrize("matrix", [rv.XavierMatrix(), None, np.ones((2, 3))])
def test_an_edit_before_the_first_use_changes_the_start(matrix, context):
    first, last = layer(2, rv.Linear(slope=[1, 2])), layer(3)
    link = rv.MappingProjection(first, last, matrix, bias=True)
    first.function.slope.base[0] = 7
    link.matrix.base[0] = 0.5
    link.bias.base[1] = 3
    wanted = [7, 2] @ link.matrix.base + [0, 3, 0]
    net = rv.Composition([first, link, last], seed=0)
    close(net.run([1, 1], context=context)[0], wanted)


def test_an_array_from_before_the_first_use_then_belongs_to_that_context():
    built = chain()
    weights = built.links[1].matrix.base
    built.run()
    weights[:] = 0
    close(built.run(), [[0.5] * 3])
    close(built.run(context="other"), chain().run())


def test_an_edit_to_a_function_spares_its_copy_in_another_mechanism():
    function = rv.Linear(slope=[1, 2])
    first, second = layer(2, function), layer(2, function)
    first.function.slope.base[0] = 7
    close(second.execute([1, 1]), [[1, 2]])


MASK = 1 - np.eye(2, 4)
PRUNINGS = {
    "element": lambda w: [operator.setitem(w, (i, i), 0) for i in range(2)],
    "row": lambda w: [operator.setitem(w[i], i, 0) for i in range(2)],
    "product": lambda w: operator.imul(w, MASK),
    "diagonal": lambda w: np.fill_diagonal(w, 0),
    "out": lambda w: np.clip(w, -9 * MASK, 9 * MASK, out=w),
}


@pytest.mark.parametrize("scale", [rv.RUN, rv.EPOCH, rv.MINIBATCH])
@pytest.mark.parametrize("prune", PRUNINGS.values(), ids=PRUNINGS)
def test_a_callback_can_hold_weights_at_zero_whatever_it_sees(prune, scale):
    built, wanted = chain(synch_projection_matrices_with_torch=scale), [START[0] * MASK, START[1]]
    prune(built.links[0].matrix.base)
    built.learn(epochs=2, call_after_minibatch=lambda: prune(built.links[0].matrix.base))
    for step in range(10):
        lower, upper = by_torch(start=wanted, x=X[[step % 5]], t=T[[step % 5]]).weights
        wanted = [lower * MASK, upper]
    close(built.weights(), wanted)


def test_an_edit_by_the_last_callback_counts():
    built = chain()

    def edit():
        np.asarray(built.links[0].matrix.base)[0, 0] = 5

    built.learn(steps=1, call_after_minibatch=edit)
    assert built.weights()[0][0, 0] == 5


def test_arrays_that_were_given_or_handed_out_share_nothing_with_the_state(mode):
    def outcome(scribble):
        matrix, bias, x = START[0].copy(), np.ones(4), X.copy()
        loop = rv.RecurrentTransferMechanism(input_shapes=4, function=rv.Tanh)
        link = rv.MappingProjection(matrix=matrix, bias=bias)
        net = rv.AutodiffComposition([layer(2), link, loop], rules.lookahead(rules.sgd(0.1)))
        arrays = [matrix, bias, x, net.learn(x, np.ones((5, 4)), execution_mode=mode)]
        arrays += [loop.value, link.value, link.defaults.matrix, net.value, *net.output_values]
        for array in [*arrays, net.results] if scribble else ():
            array[...] = 9
        net.learn(X, np.ones((5, 4)), execution_mode=mode)
        return link.matrix.base

    close(outcome(scribble=True), outcome(scribble=False), 0)


def test_a_vector_for_one_context_leaves_the_others_their_values():
    built = chain()
    gain = built.hidden.function.parameters.gain
    gain.set(5, "a")
    before = built.run(context="a")
    gain.set([1, 2, 3, 4], "b")
    close(built.run(context="a"), before)
    vectors = built.run(context="b")
    default = built.run()
    gain.base = 1
    close(built.run(context="b"), vectors)
    close(built.run(), default)


FAILURES = {
    "too wide": lambda b: b.run(runtime_params={b.hidden: {"gain": [1] * 5}}),
    "bad data": lambda b: b.run(np.ones(7), runtime_params={b.hidden: {"gain": [1] * 4}}),
    "bad name": lambda b: b.learn(runtime_params={b.hidden: {"gain": [1] * 4, "grain": 1}}),
    "many trials": lambda b: b.net.execute(X, runtime_params={b.hidden: {"gain": [1] * 4}}),
    "sweep": lambda b: b.net.sweep(X, T, seeds=[], runtime_params={b.hidden: {"gain": [1] * 4}}),
    "alone": lambda b: b.hidden.execute(runtime_params={"gain": [1] * 5}),
    "context": lambda b: b.hidden.function.gain.set([1] * 5, "other"),
}


@pytest.mark.parametrize("fail", FAILURES.values(), ids=FAILURES)
def test_a_refused_vector_changes_nothing(fail, tmp_path):
    built = chain()
    before = built.net.checkpoint(tmp_path / "c").read_bytes()
    with pytest.raises(rv.RanvierError):
        fail(built)
    assert built.net.checkpoint(tmp_path / "c").read_bytes() == before
    close(built.run(), chain().run())


def test_nested_rules_keep_their_state_apart_and_through_a_checkpoint(mode, tmp_path):
    built = chain(optimizer_type="adam", learning_rate=0.01)
    outer = rv.AutodiffComposition([built.net], rules.sgd(momentum=0.9))
    outer.learn(X, T, execution_mode=mode)
    start, outer = built.weights(), rv.restore(outer.checkpoint(tmp_path / "c"))
    for _ in range(2):
        outer.learn({outer.nodes[0]: {"inputs": X, "targets": T}}, execution_mode=mode)
        outer.learn(X, T, learning_rate=0, execution_mode=mode)
    wanted = by_torch(start=start, optimizer="Adam", rates=(0.01, 0.01), epochs=2).weights
    close([link.matrix.base for link in outer.nodes[0].projections], wanted)
