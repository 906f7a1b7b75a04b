"""The options of ``AutodiffComposition`` that change what runs, what learns and what is kept."""

import pickle

import numpy as np
import pytest
import torch
from support.networks import START, T, X, by_torch, chain, close, layer, normal

import ranvier as rv


def test_an_excluded_projection_keeps_its_weights_and_passes_the_gradient_on(mode):
    c = chain()
    c.links[1].exclude_in_autodiff = True
    c.learn(execution_mode=mode)
    close(c.weights(), by_torch(rates=(0.3, 0)).weights)
    assert c.net.to_torch().projections_with_learnable_torch_params() == c.links[:1]


def test_learning_that_is_disabled_goes_through_the_data():
    c = chain(disable_learning=True)
    with pytest.warns(UserWarning, match="changes no weights"):
        c.learn()
    close(c.weights(), START)
    close(c.net.results[:, 0], by_torch(rates=(0, 0)).outputs)
    c.net.disable_learning = False
    c.learn()
    close(c.weights(), by_torch().weights)


@pytest.mark.parametrize(
    ("clamp", "wanted"),
    [
        (rv.SOFT_CLAMP, [1.5, 3.375]),
        (rv.HARD_CLAMP, [1, 2]),
        (rv.PULSE_CLAMP, [0.5, 1.125]),
        (rv.NO_CLAMP, [0, 0]),
    ],
)
def test_a_clamp_says_how_input_meets_what_a_loop_brings(clamp, wanted, mode):
    a, b = rv.RecurrentTransferMechanism(input_shapes=1, matrix=[[0.5]]), layer()
    net = rv.Composition([a, b])
    net.scheduler.add_condition(b, rv.EveryNCalls(a, 2))
    net.run({a: [[1], [2]]}, clamp_input={a: clamp}, execution_mode=mode)
    close(net.results.ravel(), wanted)
    with pytest.raises(rv.CompositionError, match="only INPUT nodes"):
        net.run({a: [[1]]}, clamp_input={b: clamp})


@pytest.mark.parametrize(
    ("when", "steps"), [(rv.FIRST, [0]), (rv.LAST, [2]), (range(1, 2), [0, 2]), (rv.ALL, [0, 1, 2])]
)
def test_a_node_that_sits_out_a_step_keeps_its_value(when, steps, mode):
    c = chain(optimizations_per_minibatch=3)
    c.learn(execute_in_additional_optimizations={c.hidden: when}, execution_mode=mode)
    weights, hidden = [torch.tensor(w, requires_grad=True) for w in START], torch.zeros(4).double()
    stepper = torch.optim.SGD(weights, 0.3)
    for x, t in zip(torch.tensor(X), torch.tensor(T), strict=True):
        for step in range(3):
            hidden = torch.tanh(x @ weights[0]) if step in steps else hidden.detach()
            stepper.zero_grad()
            ((torch.sigmoid(hidden @ weights[1]) - t) ** 2).mean().backward()
            stepper.step()
    close(c.weights(), [w.detach().numpy() for w in weights])


def test_batched_results_have_an_entry_for_each_minibatch(tmp_path):
    c, wanted = chain(), by_torch(batch=2).outputs[:, None]
    last = c.learn(minibatch_size=2, batched_results=True)
    close(last, wanted[4:])
    close(c.net.results, [wanted[:2], wanted[2:4], wanted[4:]])
    close(rv.restore(c.net.checkpoint(tmp_path / "net")).results, c.net.results)


def test_a_run_takes_the_options_that_keep_it_in_step():
    c = chain()
    c.run(synch_node_values_with_torch=rv.TRIAL, synch_results_with_torch=None)
    assert len(c.net.results) == 0
    with pytest.warns(UserWarning, match="give it to learn"):
        c.run(retain_torch_losses=rv.TRIAL)
    assert len(c.net.results) == len(X)


def test_wrappers_know_their_neighbours_and_what_they_stand_for():
    c = chain()
    c.learn(learning_rate={c.links[0]: 0.7})
    module = c.net.pytorch_representation
    first, hidden, last = module.node_wrappers
    (into,), (out_of,) = hidden.afferents, hidden.efferents
    assert isinstance(into, rv.PytorchProjectionWrapper)
    assert (into.sender_wrapper, out_of.receiver_wrapper) == (first, last)
    assert (hidden.mechanism, into.projection, into.composition) == (c.hidden, c.links[0], c.net)
    close(hidden.output, c.hidden.value[0])
    close(into.matrix.detach(), c.net.get_weights(c.links[0].name))
    assert [*map(module.get_torch_learning_rate_for_projection, c.links)] == [0.7, 0.3]
    copied = pickle.loads(pickle.dumps(c.net.to_torch())).node_wrappers[1]
    assert copied.afferents[0].name == into.name
    with pytest.raises(rv.CompositionError, match="unpickled"):
        _ = copied.mechanism


def test_a_gru_learns_from_listed_sequences_at_the_rates_of_its_groups(mode):
    rates = {rv.INPUT_TO_HIDDEN: 0.5, rv.BIAS_HIDDEN_TO_HIDDEN: False}
    gru = rv.GRUComposition(input_size=2, hidden_size=3, bias=True, learning_rate=0.1, seed=0)
    reference = gru.to_torch().torch_gru
    sequences = [normal(1, 3, 2), normal(2, 2, 2)]
    gru.learn(
        [{gru.input_node: x} for x in sequences],
        [{gru.output_node: t} for t in T[:2]],
        learning_rate=rates,
        execution_mode=mode,
    )
    pairs = zip(reference.parameters(), (0.5, 0.1, 0.1, 0.0), strict=True)
    stepper = torch.optim.SGD([{"params": [p], "lr": rate} for p, rate in pairs])
    for x, t, result in zip(sequences, torch.tensor(T[:2]), gru.results, strict=True):
        output = reference(torch.tensor(x))[0][-1]
        close(result[0], output.detach())
        stepper.zero_grad()
        ((output - t) ** 2).mean().backward()
        stepper.step()
    torch.testing.assert_close(gru.to_torch().torch_gru.state_dict(), reference.state_dict())
    assert np.shape(gru.results) == (2, 1, 3)
