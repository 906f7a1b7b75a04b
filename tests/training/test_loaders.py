"""torch's data sets and loaders."""

import tracemalloc

import numpy as np
import pytest
import torch
from support.networks import START, T, X, by_torch, chain, close, layer
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

import ranvier as rv

TENSORS = TensorDataset(torch.tensor(X), torch.tensor(T))


class Indexed(Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, number):
        return X[number], T[number]


class Streamed(IterableDataset):
    def __iter__(self):
        return iter(zip(X, T, strict=True))


class Dicts(Indexed):
    def __getitem__(self, number):
        return {"inputs": X[number], "targets": T[number]}


class Spent(IterableDataset):
    def __init__(self):
        self.rows = iter(Streamed())

    def __iter__(self):
        return self.rows


SETS = [TENSORS, Indexed(), Streamed(), Dicts()]


@pytest.mark.parametrize("dataset", SETS)
@pytest.mark.parametrize("has_loader", [False, True])
def test_torch_data_trains_as_arrays_do(dataset, has_loader, mode):
    network, wanted = chain(), chain()
    options = {"epochs": 3, "schedule": "cosine", "schedule_steps": 9, "execution_mode": mode}
    if has_loader:
        loader = DataLoader(dataset, 2)
        network.net.learn(loader, validation=loader, **options)
    else:
        network.net.learn(dataset, minibatch_size=2, validation=dataset, **options)
    wanted.learn(minibatch_size=2, validation=(X, T), **options)
    close(network.weights(), wanted.weights())
    close(network.net.torch_losses, wanted.net.torch_losses)
    for name, curve in wanted.net.curves.items():
        close(network.net.curves[name], curve)


@pytest.mark.parametrize("dataset", SETS)
def test_torch_data_is_run_predicted_scored_and_swept(dataset):
    net = chain().net
    for data in (dataset, DataLoader(dataset, 2)):
        close(net.predict(data), net.predict(X))
        assert net.score(data) == net.score(X, T)
        net.run(data)
        close(net.results[-5:], net.predict(X))
    close(net.sweep(dataset, learning_rate=[0.3]).losses[0], by_torch().losses)


def test_a_data_set_is_shuffled_as_arrays_are():
    network, wanted, options = chain(seed=1), chain(seed=1), {"randomize_minibatches": True}
    network.net.learn(Indexed(), epochs=3, **options)
    wanted.learn(epochs=3, **options)
    close(network.weights(), wanted.weights())


def test_a_loader_shuffles_as_in_torch_with_and_without_checks():
    loader = DataLoader(TENSORS, 5, shuffle=True, collate_fn=lambda rows: rows[0])
    torch.manual_seed(0)
    x, t = map(torch.stack, zip(*(batch for _ in range(6) for batch in loader), strict=True))
    for options in ({}, {"validation": DataLoader(TENSORS, 2, shuffle=True)}):
        torch.manual_seed(0)
        (network := chain()).net.learn(loader, epochs=6, **options)
        close(network.weights(), by_torch(x=x.numpy(), t=t.numpy()).weights)


@pytest.mark.parametrize("repeats", [1, 2])
def test_steps_go_on_where_they_stopped(repeats):
    network, loader = chain(optimizations_per_minibatch=repeats), DataLoader(TENSORS, 2)
    for steps in (1, 4, 9 * repeats - 5):
        network.net.learn(loader, steps=steps)
    close(network.weights(), by_torch(epochs=3, batch=2, repeats=repeats).weights)


def test_patience_counts_the_epochs_of_a_loader():
    network = chain(learning_rate=0)
    network.net.learn(DataLoader(Streamed(), 2), epochs=50, patience=3)
    assert network.net.curves["step"].tolist() == [3, 6, 9, 12]


def test_images_and_labels():
    images, labels = torch.rand(6, 1, 2, 2), torch.tensor([0, 1, 2, 0, 1, 2])
    nets = [
        rv.AutodiffComposition([layer(4), layer(3)], loss_spec=rv.Loss.CROSS_ENTROPY) for _ in "ab"
    ]
    nets[0].learn(DataLoader(TensorDataset(images, labels), 5))
    nets[1].learn(images.flatten(1), labels, minibatch_size=5)
    close(*(net.projections[0].matrix.base for net in nets))


def test_memory_does_not_grow_with_the_trials():
    class Noise(IterableDataset):
        def __init__(self, batches):
            self.batches = batches

        def __iter__(self):
            return ((np.ones((100, 50)),) * 2 for _ in range(self.batches))

    def peak(batches):
        net = rv.AutodiffComposition([layer(50), layer(50)])
        tracemalloc.start()
        try:
            net.learn(DataLoader(Noise(batches), None))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(220) - peak(20) < 200 * 100 * 50 * 8 / 20


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: iter(DataLoader(TENSORS)), {"epochs": 2}, "spent after one epoch"),
        (lambda: DataLoader(Spent()), {"epochs": 2}, "spent after one epoch"),
        (lambda: DataLoader(TENSORS), {"minibatch_size": 2}, "minibatch_size cannot act"),
        (lambda: DataLoader(TENSORS), {"randomize_minibatches": True}, "randomize_minibatches"),
        (lambda: DataLoader(TENSORS), {"targets": T}, "its own targets"),
        (lambda: TENSORS, {"targets": T}, "targets are given both"),
        (lambda: DataLoader([]), {}, "empty"),
        (lambda: DataLoader([(1, 2, 3)]), {}, "3 parts"),
        (lambda: DataLoader(Streamed()), {"schedule": "cosine"}, "schedule_steps"),
    ],
)
def test_bad_torch_data_is_refused_before_any_step(make, options, message):
    network = chain()
    with pytest.raises(rv.RanvierError, match=message):
        network.net.learn(make(), **options)
    close(network.weights(), START, 0)


def test_an_iterator_lasts_for_one_epoch():
    (network := chain()).net.learn(DataLoader(Spent(), 2))
    close(network.weights(), by_torch(batch=2).weights)
