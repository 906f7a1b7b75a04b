"""A nested composition that is given its own training set, through the one around it."""

import copy

import pytest
from support.networks import START, T, X, by_torch, chain, close, layer

import ranvier as rv

LESSON = {"inputs": X, "targets": T}


@pytest.mark.parametrize(
    ("inner", "outer", "call", "wanted"),
    [
        ({"minibatch_size": 2}, {}, {}, {"batch": 2}),
        ({"minibatch_size": 2}, {"minibatch_size": 3}, {}, {"batch": 2}),
        ({}, {"minibatch_size": 3}, {}, {"batch": 3}),
        ({"minibatch_size": 2}, {}, {"minibatch_size": 1}, {}),
        ({"optimizations_per_minibatch": 3}, {}, {}, {"repeats": 3}),
    ],
    ids=str,
)
def test_it_trains_by_the_call_then_its_own_settings_then_the_outer(inner, outer, call, wanted):
    built = chain(**inner)
    rv.Composition([built.net], **outer).learn({built.net: LESSON}, **call)
    close(built.weights(), by_torch(**wanted).weights)


def test_it_refreshes_its_losses():
    inner = chain(refresh_losses=True).net
    outer = rv.Composition([inner])
    for _ in range(2):
        outer.learn({inner: LESSON})
    assert len(inner.torch_losses) == len(X)


@pytest.mark.parametrize("by_name", [False, True])
def test_a_copy_trains_its_own(by_name):
    built = chain(name="inner")
    twin = copy.deepcopy(rv.Composition([built.net]))
    twin.learn({"inner" if by_name else built.net: LESSON})
    close([link.matrix.base for link in twin.nodes[0].projections], by_torch().weights)
    close(built.weights(), START)


def test_the_closing_run_has_the_runtime_params():
    inner, last = chain().net, layer(3)
    params = {last: {"slope": 0, "intercept": 4}}
    output = rv.Composition([inner, last]).learn({inner: LESSON}, runtime_params=params)
    assert output.tolist() == [[4, 4, 4]]


def test_a_training_set_for_a_mechanism_is_refused():
    built = chain()
    with pytest.raises(rv.DataError, match="for a composition nested in"):
        built.net.learn({built.first: LESSON})
