"""The curves of a call of ``learn`` or of a sweep, as users read them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ranvier import checks
from ranvier.drawing import intervals
from ranvier.drawing.curves import new_axes, save_figure
from ranvier.errors import CompositionError, NotFoundError, SettingError
from ranvier.ir import Array
from ranvier.memory import require_memory
from ranvier.storage.atomic import PathLike, as_path
from ranvier.training.curves import EPOCHS, LOSS, STEPS, VALIDATION_LOSS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

Names = str | Sequence[str] | None


class Grouping(NamedTuple):
    """What the curves of a sweep need to know of its members."""

    settings: Callable[[], DataFrame]
    """Gives a row for each member."""
    groups: Callable[[Names], Mapping[str, Array]]
    """From the names of some axes to the members that share their values, by label."""


class Curves(Mapping[str, Array]):
    """The learning curves of a call of ``learn`` or ``sweep``, as read-only arrays by name.

    Each has an entry for each check, which by default comes after each epoch. "step" and "epoch"
    count from the start of the call. "loss" is the mean training loss since the check before. The
    scores on validation data are "validation_loss", "validation_accuracy" and so on. A probe has
    its own name, and the shape (checks, items, width). A sweep's arrays have the members as their
    first axis, and are NaN after a member has ended.

    Args:
        arrays: The curves by name. Users get a ``Curves`` from ``net.curves``, and do not make one.
        title: The name of the composition.
        grouping: For a sweep, how its members are grouped.
    """

    def __init__(
        self, arrays: Mapping[str, Array], title: str, grouping: Grouping | None = None
    ) -> None:
        self._arrays = {name: np.broadcast_to(x, x.shape) for name, x in arrays.items()}
        self._title, self._grouping = title, grouping

    def __getitem__(self, name: str) -> Array:
        if name not in self._arrays:
            hint = checks.suggestion(name, self._arrays) if self._arrays else f" {_WHY_EMPTY}"
            raise NotFoundError(f"{self!r} has no curve {checks.shown(name)}.{hint}")
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping) or other.keys() != self.keys():
            return False
        return all(np.array_equal(x, other[name], equal_nan=True) for name, x in self.items())

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"<Curves of {self._title!r}: {', '.join(self._arrays) or 'none'}>"

    def _figures(self) -> dict[str, Array]:
        """The curves of one number a check, as (members, checks)."""
        if not self._arrays:
            raise CompositionError(f"{self._title!r} has no curves. {_WHY_EMPTY}")
        rank = self[STEPS].ndim
        return {name: np.atleast_2d(x) for name, x in self.items() if x.ndim == rank}

    def to_dataframe(self) -> DataFrame:
        """Return a pandas frame with a row for each check. Probes are left out.

        For a sweep, it has the rows of every member, with that member's settings.
        """
        pandas, figures = checks.optional_module("pandas", "to_dataframe()"), self._figures()
        if self._grouping is None:
            frame: DataFrame = pandas.DataFrame({name: x[0].copy() for name, x in figures.items()})
            return frame
        settings = self._grouping.settings()
        size = 16 * figures[LOSS].size * (len(figures) + len(settings.columns))
        require_memory("a data frame of curves", size, "use their arrays instead")
        members, numbers = np.nonzero(~np.isnan(figures[LOSS]))
        rows = settings.iloc[members].reset_index()
        return rows.assign(**{name: x[members, numbers] for name, x in figures.items()})

    def plot(
        self,
        path: PathLike | None = None,
        names: Names = None,
        *,
        by: Names = None,
        interval: float = 0.9,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw some curves. For a sweep, draw the mean over seeds, and an interval around it.

        Args:
            path: Where to save the figure, if anywhere.
            names: The curves to draw. By default, the training loss and the validation loss.
            by: The axes of a sweep whose values get a line each. By default, all but the seeds.
            interval: The share of the members that the band around a line covers.
            ax: The axes to draw on. By default, pyplot's current axes if they are empty and there
                is no path, and otherwise those of a new figure.
        """
        figures, interval = self._figures(), checks.number("interval", interval, 0, 1)
        target = None if path is None else as_path("the path of a plot", path)
        if names is None:
            names = [name for name in (LOSS, VALIDATION_LOSS) if name in figures]
        names = [names] if isinstance(names, str) else names
        drawn = [checks.one_of("each of names", name, figures) for name in names]
        if not drawn:
            raise checks.refuse("names", "the name of at least one curve", names)
        if self._grouping is None and by is not None:
            raise SettingError(f"by= groups the members of a sweep, but {self!r} is of one network")
        groups = {"": np.arange(1)} if self._grouping is None else self._grouping.groups(by)
        epochs = figures[EPOCHS][0]
        unit = EPOCHS if (epochs % 1 == 0).all() else STEPS
        lines = {
            label: {n: figures[n][members] for n in drawn} for label, members in groups.items()
        }
        axes = intervals.plot_intervals(
            figures[unit][0],
            lines,
            interval,
            title=self._title,
            unit=unit,
            axes=ax or new_axes(target),
        )
        if target is not None:
            save_figure(axes.figure, target)
        return axes


_WHY_EMPTY = (
    "There are none until learn() has completed an epoch or a check; a call that retains no "
    "losses keeps them only if it is given check_every."
)
