"""The results of a sweep."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from ranvier import checks
from ranvier.composition.curves import Curves, Grouping, Names
from ranvier.drawing import intervals
from ranvier.errors import CompositionError, NotFoundError, SettingError
from ranvier.graph.learning import SEED
from ranvier.ir import Array
from ranvier.memory import require_memory
from ranvier.parallel.members import Members
from ranvier.parallel.sweeping import DeferredLosses
from ranvier.parallel.table import FINAL, LOSSES, MEANS, STATUS, STEPS, Table
from ranvier.storage.atomic import PathLike
from ranvier.training import curves
from ranvier.training.faults import Status

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

_STATUS_NAMES = np.array([status.name.lower() for status in Status])


class Sweep(Sequence[Any]):
    """The result of ``sweep``: the losses, curves and trained networks of all members of a grid.

    ``runs[i]`` is a trained composition, which is made when it is first used. A slice, an array of
    numbers or a mask gives a list of them.

    Members are numbered with the last of ``axes`` changing fastest, so the first axis of any array
    here can be reshaped to ``shape``. A loss is NaN from the step at which its member ended early.

    Args:
        members: The grid and the network. Only ``sweep`` makes a ``Sweep``.
        table: What training left for each member.
        deferred: What fills in the loss of every step, if that is left until it is read.
    """

    _deferred: DeferredLosses | None = None

    def __init__(
        self, members: Members, table: Table, deferred: DeferredLosses | None = None
    ) -> None:
        self._members, self._table, self._deferred = members, table, deferred
        self._made: dict[int, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        self._fill_losses()  # Another processor would round differently.
        return {name: value for name, value in vars(self).items() if name != "_deferred"}

    def _fill_losses(self, member: int | None = None) -> None:
        if self._deferred is not None:
            self._deferred.fill(member)

    def __len__(self) -> int:
        return len(self._table[STATUS])

    @overload
    def __getitem__(self, number: int) -> Any: ...
    @overload
    def __getitem__(self, number: slice | Array | list[int]) -> list[Any]: ...
    def __getitem__(self, number: Any) -> Any:
        if isinstance(number, slice | list) or np.ndim(number) > 0:
            return [self[each] for each in self._selected(number)]
        number = self._checked(number)
        if number not in self._made:
            self._fill_losses(number)
            self._made[number] = self._members.composition(number, self._table)
        return self._made[number]

    def __repr__(self) -> str:
        axes = " x ".join(f"{len(values)} {name}" for name, values in self.axes.items())
        counts = zip(*np.unique(self.status, return_counts=True), strict=True)
        ends = ", ".join(f"{count} {status}" for status, count in counts)
        return f"<Sweep of {self._members.net!r} over {axes or 'nothing'}: {ends}>"

    def _selected(self, index: Any) -> list[int]:
        try:
            selected: list[int] = np.arange(len(self))[index].tolist()
        except (IndexError, TypeError, ValueError):
            raise NotFoundError(
                f"a sweep of {len(self)} has no members {checks.shown(index)}; give numbers below "
                "that, or a flag for each"
            ) from None
        return selected

    def _checked(self, number: Any) -> int:
        is_whole = hasattr(number, "__index__") and np.ndim(number) == 0
        if not (is_whole and -len(self) <= number < len(self)):
            raise NotFoundError(f"a sweep of {len(self)} has no member {checks.shown(number)}")
        return operator.index(number) % len(self)

    @property
    def axes(self) -> dict[str, list[Any]]:
        """The values of each setting that was swept, by name."""
        return {axis.name: list(axis.values) for axis in self._members.grid.axes}

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return tuple(axis.length for axis in self._members.grid.axes)

    def settings(self, number: int) -> dict[str, Any]:
        """The value on each axis, by name, for the member with this ``number``."""
        return self._members.grid.settings(self._checked(number))

    @property
    def losses(self) -> Array:
        """Each step's loss, as (members, steps); or ``epoch_losses``, if those are not kept."""
        self._fill_losses()
        return self._table[LOSSES] if self._members.keeps_steps else self.epoch_losses

    @property
    def epoch_losses(self) -> Array:
        """The mean loss of each whole epoch, as (members, epochs)."""
        return self._table[MEANS]

    @property
    def final_losses(self) -> Array:
        """Each member's mean loss over its latest epoch, or NaN if it failed."""
        return self._table[FINAL]

    @property
    def curves(self) -> Curves:
        """What each check found, by name, with an axis over the members first."""
        return self._as_curves(self._members.curves(self._table))

    def _as_curves(self, arrays: dict[str, Array]) -> Curves:
        for name in arrays.keys() & {curves.STEPS, curves.EPOCHS}:
            arrays[name] = np.broadcast_to(arrays[name], (len(self), len(arrays[name])))
        return Curves(arrays, self._members.net.name, Grouping(self._frame, self._groups))

    @property
    def validation_losses(self) -> Array:
        """Each member's validation loss at its last check, or at the one whose weights it kept.

        It is NaN for a member that failed.
        """
        losses, wanted = self.curves[curves.VALIDATION_LOSS], self._members.settings.checks
        reached = (self.curves[curves.STEPS] <= self.steps[:, None]).sum(1)
        if wanted and wanted.restores_best:
            final = np.fmin.reduce(losses, 1)
        else:
            final = losses[np.arange(len(self)), reached - 1]
        return np.where(self._table[STATUS] >= Status.DIVERGED, np.nan, final)

    @property
    def _validates(self) -> bool:
        return bool((wanted := self._members.settings.checks) and wanted.validation)

    @property
    def steps(self) -> Array:
        """How many steps each member took."""
        return self._table[STEPS]

    @property
    def status(self) -> Array:
        """For each member: "finished", "stopped" by patience, "diverged" or "endless"."""
        names: Array = _STATUS_NAMES[self._table[STATUS]]
        return names

    @property
    def diverged(self) -> Array:
        """Whether each member's loss or weights stopped being finite."""
        flags: Array = self._table[STATUS] == Status.DIVERGED
        return flags

    @property
    def best(self) -> int:
        """The number of the member with the lowest validation loss, or else final loss."""
        losses = self.validation_losses if self._validates else self.final_losses
        if np.isnan(losses).all():
            raise CompositionError(f"{self!r} has no best member; lower the learning rates")
        return int(np.nanargmin(losses))

    def to_dataframe(self, per: str = "member") -> DataFrame:
        """Each member's settings, status and loss, as a pandas frame.

        Args:
            per: Whether there is a row for each "member", or for each "epoch" or "step" of each
                member.
        """
        checks.one_of("per", per, ("member", "epoch", "step"))
        frame = self._frame()
        if per == "member":
            frame = frame.assign(steps=self.steps, loss=self.final_losses)
            return (
                frame.assign(validation_loss=self.validation_losses) if self._validates else frame
            )
        losses = self._losses(per)
        size = losses.size * 8 * 2 * (len(frame.columns) + 3)
        require_memory(f"a data frame per {per}", size, "use the arrays of losses instead")
        members, positions = np.nonzero(~np.isnan(losses))
        rows = frame.iloc[members].reset_index()
        return rows.assign(**{per: positions + 1}, loss=losses[members, positions])

    def _frame(self) -> DataFrame:
        """Each member's settings and status."""
        pandas = checks.optional_module("pandas", "to_dataframe()")
        columns: dict[str, Any] = {}
        for axis, positions in zip(self._members.grid.axes, self._positions(), strict=True):
            values = [v.copy() if isinstance(v, np.ndarray) else v for v in axis.values]
            columns[axis.name] = pandas.Series(values).to_numpy()[positions]
        columns["status"] = pandas.Categorical.from_codes(self._table[STATUS], _STATUS_NAMES)
        columns["diverged"] = self.diverged
        frame: DataFrame = pandas.DataFrame(columns, pandas.RangeIndex(len(self), name="member"))
        return frame

    def plot(
        self,
        path: PathLike | None = None,
        *,
        by: Names = None,
        interval: float = 0.9,
        ax: Axes | None = None,
    ) -> Axes:
        """Plot the mean loss over seeds, with a band around it, and return the axes.

        The validation loss is drawn too, if there is one. Members that failed are left out, and
        counted in the legend.

        Args:
            path: Where to save the figure, if anywhere.
            by: The names of the axes whose values get a line each. By default, all but the seeds.
            interval: The share of the members that the band around a line covers.
            ax: The matplotlib axes to draw on, as for ``Curves.plot``.
        """
        members, drawn = self._members, self.curves
        if members.settings.checks is None:
            by_epoch = members.epochs > 1 or not members.keeps_steps
            losses = self._losses("epoch" if by_epoch else "step")
            if not losses.size:
                raise CompositionError(f"{self!r} has kept no losses: it did not finish an epoch")
            steps = np.arange(1, losses.shape[1] + 1)
            epochs = steps if by_epoch else steps / members.epoch_steps
            drawn = self._as_curves(
                {curves.STEPS: steps, curves.EPOCHS: epochs, curves.LOSS: losses}
            )
        return drawn.plot(path, by=by, interval=interval, ax=ax)

    def _losses(self, unit: str) -> Array:
        if unit == "step" and not self._members.keeps_steps:
            raise SettingError(
                "each step's loss was not kept; sweep with retain_torch_losses=MINIBATCH"
            )
        return self.losses if unit == "step" else self.epoch_losses

    def _positions(self) -> tuple[Array, ...]:
        """For each axis, where each member is on it."""
        return np.unravel_index(np.arange(len(self)), self.shape) if self.shape else ()

    def _groups(self, by: Names) -> dict[str, Array]:
        """The members behind each line that have not failed, by its label."""
        axes = self.axes
        if by is None:
            by = [name for name in axes if name != SEED and len(axes[name]) > 1]
        given = by if isinstance(by, list | tuple) else [by]
        names = [checks.one_of("by", name, axes) for name in given]
        positions = dict(zip(axes, self._positions(), strict=True))
        count = int(np.prod([len(axes[name]) for name in names], dtype=float))
        if count > intervals.MOST_CURVES:
            raise SettingError(
                f"a plot by {names} would have {count} curves, but the limit is "
                f"{intervals.MOST_CURVES}; name fewer axes in by="
            )
        groups: dict[str, Array] = {}
        by_name = {axis.name: axis for axis in self._members.grid.axes}
        for combination in np.ndindex(*(len(axes[name]) for name in names)):
            is_in, parts = np.ones(len(self), bool), []
            for name, position in zip(names, combination, strict=True):
                is_in &= positions[name] == position
                parts.append(by_name[name].label(position))
            label = ", ".join(parts)
            groups[label] = np.union1d(groups.get(label, []), np.flatnonzero(is_in)).astype(int)
        sound, labelled = self._table[STATUS] < Status.DIVERGED, {}
        for label, members in groups.items():
            failed = int((~sound[members]).sum())
            note = f" ({failed} of {len(members)} failed)" if failed else ""
            labelled[(label + note).strip()] = members[sound[members]]
        return labelled
