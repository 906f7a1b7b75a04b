"""torch's ``Dataset`` and ``DataLoader``, as data in the formats that ranvier reads."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ranvier import checks
from ranvier.component import Component
from ranvier.errors import DataError, SettingError
from ranvier.training import columns, data
from ranvier.training.data import Dataset

UNKNOWN_LENGTH = 1 << 40
"""Stands for the number of batches in an epoch until its last has come."""

_READ_AT_ONCE = 256
_OF_EACH_TRIAL = ("synch_results_with_torch", "retain_torch_sample_values", "retain_torch_targets")

Parse = Callable[[Any], Dataset]


def _torch_data() -> Any:
    """The module, which whoever has such data has imported."""
    return sys.modules.get("torch.utils.data")


def is_dataset(inputs: object) -> bool:
    """Whether some inputs are a torch data set, of either style."""
    return (module := _torch_data()) is not None and isinstance(inputs, module.Dataset)


def is_loader(inputs: object) -> bool:
    """Whether some inputs are a loader, or an iterator over one."""
    if (module := _torch_data()) is None:
        return False
    return (
        isinstance(inputs, module.DataLoader)
        or type(inputs).__module__ == module.DataLoader.__module__
    )


def is_indexed(inputs: object) -> bool:
    """Whether some inputs are a torch data set whose trials can be read in any order."""
    return is_dataset(inputs) and not isinstance(inputs, _torch_data().IterableDataset)


def in_memory(inputs: Any, *, has_targets: bool) -> Any:
    """A ``TensorDataset`` as its tensors, which need no reading. Anything else stays as it is."""
    is_tensors = is_dataset(inputs) and type(inputs) is _torch_data().TensorDataset
    return _packed(inputs.tensors, has_targets) if is_tensors else inputs


def for_learning(inputs: object, arguments: Mapping[str, Any], unset: object) -> dict[str, Any]:
    """The arguments of ``learn`` on torch data. By default, no trial's values are kept."""
    refused = [*columns.NAMES, "sequences_per_minibatch"]
    if is_loader(inputs):
        refused += ["minibatch_size", "num_trials", "randomize_minibatches"]
    elif not is_indexed(inputs):
        refused += ["num_trials", "randomize_minibatches"]
    for name in refused:
        value = arguments.get(name)
        if not (value is None or value is False or isinstance(value, Component)):
            where = "in the dicts that it gives" if name in columns.NAMES else "where it is made"
            raise SettingError(
                f"{name} cannot act on a {type(inputs).__name__}, which makes its own minibatches "
                f"or trials; drop it, and say that {where}"
            )
    dropped = {name: None for name in _OF_EACH_TRIAL if arguments.get(name, unset) is unset}
    return {**arguments, **dropped, **({"minibatch_size": 1} if is_loader(inputs) else {})}


def items(inputs: Any, *, has_targets: bool, batch: int | None = None) -> Iterator[dict[str, Any]]:
    """One pass over torch data, a batch at a time."""
    if is_dataset(inputs):
        # With a generator of its own, a loader leaves torch's global one alone.
        generator = sys.modules["torch"].Generator()
        inputs = _torch_data().DataLoader(inputs, batch or _READ_AT_ONCE, generator=generator)
    return (_packed(each, has_targets) for each in inputs)


def picked(inputs: Any, patterns: Sequence[int]) -> dict[str, Any]:
    """Some trials of an indexed data set."""
    return _packed(_torch_data().default_collate([inputs[number] for number in patterns]), True)


def whole(inputs: Any, *, has_targets: bool) -> Any:
    """All of some torch data at once. Anything else stays as it is."""
    inputs = in_memory(inputs, has_targets=has_targets)
    if not (is_dataset(inputs) or is_loader(inputs)):
        return inputs
    with sys.modules["torch"].random.fork_rng(devices=[]):  # Looking changes no later shuffle.
        batches = [*items(inputs, has_targets=has_targets)]
    if not batches:
        raise DataError(
            f"the {type(inputs).__name__} must have at least one trial, but it is empty"
        )
    return _joined(batches)


def fixed(inputs: Any, why: str) -> Any:
    """Training data that can be read again and again, with a torch data set read as a whole."""
    if is_loader(inputs):
        raise DataError(f"{why}, so it cannot be a loader; give its dataset, and minibatch_size=")
    data.require_fixed(inputs, why)
    return whole(inputs, has_targets=True)


def _joined(parts: list[Any]) -> Any:
    if isinstance(parts[0], Mapping):
        return {key: _joined([part[key] for part in parts]) for key in parts[0]}
    return np.concatenate([checks.real_array("a batch", x, error=DataError) for x in parts])


def _packed(batch: Any, has_targets: bool) -> dict[str, Any]:
    """A batch as a dict of "inputs", "targets" and the like."""
    if isinstance(batch, tuple | list):
        if len(batch) > 2:
            raise DataError(
                f"each batch must be inputs, or a pair of inputs and targets, but one has "
                f'{len(batch)} parts; give more as a dict of "inputs", "targets" and the rest'
            )
        batch = dict(zip(("inputs", "targets"), batch, strict=False))
    elif not data.is_packed(batch):
        batch = {"inputs": batch}
    dropped = () if has_targets else ("targets", columns.TARGET_MASK, columns.REWARDS)
    return {key: _flat(value) for key, value in batch.items() if key not in dropped}


def _flat(value: Any) -> Any:
    """Images as rows."""
    if isinstance(value, Mapping):
        return {key: _flat(item) for key, item in value.items()}
    return value.flatten(1) if hasattr(value, "detach") and value.ndim > 3 else value


def length_of(loader: Any, batch: int) -> int | None:
    """How many batches an epoch has, if that can be known."""
    try:
        return len(loader) if is_loader(loader) else -(-len(loader) // batch)
    except TypeError:
        return None


def require_repeatable(loader: Any) -> None:
    """Refuse data that is sure to be spent after one epoch."""
    source = getattr(loader, "dataset", loader)
    if not is_indexed(source) and iter(source) is iter(source):
        raise spent(loader)


def spent(loader: object) -> DataError:
    """The error for data that has no second epoch."""
    return DataError(
        f"the {type(loader).__name__} is spent after one epoch, as it reads from an iterator; give "
        "a loader whose data set starts afresh in __iter__, or train for one epoch"
    )


class Batches:
    """The minibatches of one epoch. One is read ahead, which tells whether it is the last."""

    def __init__(self, batches: Iterable[Any], parse: Parse, *, can_resume: bool) -> None:
        self.can_resume = can_resume
        """Whether a later call that starts within the epoch may skip what this one has taken."""
        # A loader may fill the same array for its next batch.
        self._batches = (parse(batch).copy() for batch in batches)
        self.next: Dataset | None = next(self._batches, None)
        self.taken = self.trials_before = 0
        self._trials = 0

    def __call__(self, numbers: Sequence[int]) -> Dataset:
        """The batch of some number, which may not be one that has gone by."""
        while (batch := self.next) is not None:
            self.next, self.taken = next(self._batches, None), self.taken + 1
            self.trials_before, self._trials = self._trials, self._trials + batch.size
            if self.taken > numbers[0]:
                return batch
        raise DataError("the loader has fewer batches than its length says")
