"""Whole sequences, side by side in a minibatch."""

import copy

import numpy as np
import pytest
import torch
from support import stored
from support.networks import close, layer, normal

import ranvier as rv
from ranvier import particles, rules, search

WEIGHTS = [normal(0, 2, 4), normal(1, 4, 4), normal(2, 4, 3)]


def elman(**options):
    hidden = rv.RecurrentTransferMechanism(input_shapes=4, function=rv.Tanh, matrix=WEIGHTS[1])
    return rv.AutodiffComposition(
        [layer(2), WEIGHTS[0], hidden, WEIGHTS[2], layer(3)], learning_rate=0.1, **options
    )


def matrices(net):
    return sorted((link.matrix.base for link in net.projections), key=lambda x: x.shape)


def data(lengths):
    starts = np.isin(np.arange(sum(lengths)), np.cumsum([0, *lengths]))
    return normal(3, sum(lengths), 2), normal(4, sum(lengths), 3), starts


def by_torch(x, t, lengths, count, mask=None, reduce=torch.mean):
    weights = [torch.tensor(matrix, requires_grad=True) for matrix in WEIGHTS]
    sequences, optimizer = torch.arange(len(x)).split(lengths), torch.optim.SGD(weights, 0.1)
    mask, losses, results = torch.tensor(np.ones(len(x), bool) if mask is None else mask), [], []
    for first in [*range(0, len(lengths), count)] * 2:
        outputs, trials = [], torch.cat(sequences[first : first + count])
        for sequence in sequences[first : first + count]:
            hidden = torch.zeros(4, dtype=torch.float64)
            for trial in sequence:
                hidden = torch.tanh(torch.tensor(x[trial]) @ weights[0] + hidden @ weights[1])
                outputs.append(hidden @ weights[2])
        loss = reduce(((torch.stack(outputs) - torch.tensor(t)[trials]) ** 2)[mask[trials]])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        results += [output.detach().numpy() for output in outputs]
    ordered = sorted((w.detach().numpy() for w in weights), key=lambda x: x.shape)
    return ordered, np.array(losses), np.array(results)


@pytest.mark.parametrize("lengths", [[3, 3, 3, 3], [3, 1, 5, 2, 4], [1, 1, 1], [2, 2, 2]])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_sequences_agree_with_torch(lengths, count, mode):
    net, (x, t, starts) = elman(), data(lengths)
    options = {"sequence_starts": starts, "sequences_per_minibatch": count}
    net.learn(x, t, epochs=2, execution_mode=mode, **options)
    weights, losses, results = by_torch(x, t, lengths, count)
    close(matrices(net), weights)
    close(net.torch_losses[:, 0], losses)
    close(net.results[:, 0], results)
    close(net.value[0], results[-1])
    close(np.concatenate(net.torch_sample_values)[:, 0, 0], results)
    close(np.concatenate(net.torch_targets)[:, 0, 0], np.tile(t, (2, 1)))
    close(net.curves["loss"][1], np.mean((results[len(t) :] - t) ** 2))


def test_masks_and_summed_losses():
    lengths, net = [3, 1, 5, 2, 4], elman(loss_spec=rv.Loss.SSE)
    (x, t, starts), mask = data(lengths), np.arange(15) % 3 != 1
    starts[0] = False
    net.learn(x, t, epochs=2, sequence_starts=starts, sequences_per_minibatch=2, target_mask=mask)
    close(matrices(net), by_torch(x, t, lengths, 2, mask, torch.sum)[0])


@pytest.mark.parametrize("make", [stored.plain, stored.nested])
@pytest.mark.parametrize("shuffles", [False, True])
def test_side_by_side_equals_one_after_another(make, shuffles, mode):
    """Noise, logs and the state that is left are those of the trials in turn."""
    net, starts = make(seed=0), np.isin(np.arange(10), [0, 4, 5, 8])
    twin, data = copy.deepcopy(net), ({"in": normal(0, 10, 3)}, {"out": abs(normal(1, 10, 2))})
    options = {"sequence_starts": starts, "randomize_minibatches": shuffles, "epochs": 3}
    net.learn(*data, sequences_per_minibatch=4, execution_mode=mode, **options)
    twin.learn(*data, minibatch_size=10, **options)
    for each in (net, twin):
        each.run(data[0])
    close(net.results, twin.results)
    if make is stored.plain:
        logs = [each.nodes["hidden"].log.nparray_dictionary() for each in (net, twin)]
        close(*(next(iter(log.values()))["value"] for log in logs))


def test_local_rules_skip_the_gaps(mode):
    nets, (x, _, starts) = [], data([3, 1, 2])
    for options in ({"sequences_per_minibatch": 3}, {"minibatch_size": 6}):
        link = rv.MappingProjection(matrix=WEIGHTS[0], learning_rule=rules.oja())
        nets.append(rv.Composition([layer(2), link, layer(4)]))
        nets[-1].learn(x, sequence_starts=starts, execution_mode=mode, **options)
    close(*map(matrices, nets))


def test_every_driver_takes_sequences():
    lengths, net = [3, 1, 5, 2, 4], elman()
    x, t, starts = data(lengths)
    given = {"inputs": x, "targets": t, "sequence_starts": starts}
    options, wanted = {"steps": 6, "sequences_per_minibatch": 2}, by_torch(x, t, lengths, 2)[0]
    members = particles.Population.of([net, net])
    members.learn(given, **options)
    task, runs = (
        search.Task(net, given, **options),
        net.sweep(given, learning_rate=[1e-3, 0.1], **options),
    )
    for steps in (2, 4):
        net.learn(given, steps=steps, sequences_per_minibatch=2, call_after_trial=lambda: None)
    for trained in (net, runs[1], members[0]):
        close(matrices(trained), wanted)
    close(search.evaluate([rules.sgd(0.1)], task).ravel(), [net.score(given)["loss"]])


def test_members_shuffle_their_own_sequences():
    (x, t, starts), net = data([3, 1, 5, 2, 4]), elman()
    options = {"sequence_starts": starts, "sequences_per_minibatch": 2, "epochs": 2}
    runs = net.sweep(x, t, seeds=range(3), randomize_minibatches=True, **options)
    for seed, member in enumerate(runs):
        (alone := elman(seed=seed)).learn(x, t, randomize_minibatches=True, **options)
        close(matrices(member), matrices(alone))


def test_validation_has_the_sequences_of_its_call():
    (x, t, _), net = data([3] * 4), elman()
    net.learn(x, t, sequence_length=3, sequences_per_minibatch=2, validation=(x, t))
    close(net.curves["validation_loss"], [net.score(x, t, sequence_length=3)["loss"]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sequences_per_minibatch": 2}, "sequence_length or sequence_starts"),
        ({"sequences_per_minibatch": 5, "sequence_length": 3}, "only 4 sequences"),
        ({"sequences_per_minibatch": 2, "sequence_length": 3, "minibatch_size": 6}, "one of them"),
    ],
)
def test_bad_sequences_are_refused(options, message):
    with pytest.raises(rv.RanvierError, match=message):
        elman().learn(*data([3] * 4)[:2], **options)
