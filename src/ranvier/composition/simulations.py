"""The results of ``simulate``."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ranvier import checks
from ranvier.backends import ExecutionMode
from ranvier.component import Component
from ranvier.drawing.curves import save_figure
from ranvier.drawing.outcomes import Panels, plot_outcomes
from ranvier.errors import NotFoundError, SettingError
from ranvier.graph.ports import OutputPort
from ranvier.ir import Array
from ranvier.memory import require_memory
from ranvier.parallel.grid import Grid
from ranvier.storage.atomic import PathLike, as_path

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

_MOST_PANELS, _MOST_SETTINGS = 16, 20


class Simulations(Mapping[OutputPort, Array]):
    """The result of ``simulate``: for each recorded port, (settings, repeats, trials, width).

    A key is a port; a mechanism, for its recorded ports end to end; or the name of either. The
    arrays are read-only, and are NaN where a trial did not finish. Settings are numbered with the
    last of ``axes`` changing fastest.

    Args:
        title: The name of the composition. Only ``simulate`` makes a ``Simulations``.
        ports: The recorded ports.
        grid: The settings.
        values: What all of the ports sent, end to end.
        finished: Whether each trial ended within its limit of passes.
        mode: The execution mode that was used.
    """

    def __init__(
        self,
        title: str,
        ports: Sequence[OutputPort],
        grid: Grid,
        values: Array,
        finished: Array,
        mode: ExecutionMode,
    ) -> None:
        values.flags.writeable = finished.flags.writeable = False
        self._title, self._ports, self._grid, self._values = title, [*ports], grid, values
        self.finished = finished
        """(settings, repeats, trials): False where a trial reached its limit of passes."""
        self.execution_mode = mode
        """The mode that ran them."""

    def __getitem__(self, key: object) -> Array:
        edges = np.cumsum([0, *(port.width for port in self._ports)])
        parts = [self._values[..., edges[at] : edges[at + 1]] for at in self._find(key)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, -1)

    def _find(self, key: object) -> list[int]:
        """The positions of the ports that a key stands for."""
        found = [at for at, port in enumerate(self._ports) if _stands_for(key, port)]
        if len({self._ports[at].owner for at in found}) != 1:
            raise NotFoundError(
                f"{checks.shown(key)} must stand for ports of one mechanism that were recorded, "
                f"which are {[port.full_name for port in self._ports]}"
            )
        return found

    def __iter__(self) -> Iterator[OutputPort]:
        return iter(self._ports)

    def __len__(self) -> int:
        return len(self._ports)

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __repr__(self) -> str:
        settings, repeats, trials = self.finished.shape
        size = f"{settings} settings x {repeats} repeats x {trials} trials"
        return f"<Simulations of {self._title!r}: {size}>"

    @property
    def axes(self) -> dict[str, list[Any]]:
        """The values of each parameter that was varied, by name."""
        return {axis.name: list(axis.values) for axis in self._grid.axes}

    def settings(self, number: int) -> dict[str, Any]:
        """The value of each varied parameter, by name, in the setting with this ``number``."""
        if checks.whole("the number of a setting", number, 0) >= self._grid.size:
            raise NotFoundError(f"{self!r} has no setting {number}")
        return self._grid.settings(number)

    def _units(self, ports: Sequence[OutputPort]) -> dict[str, Array]:
        """Each unit of some ports by name, as (settings, repeats, trials)."""
        return {
            port.full_name + (f"[{unit}]" if port.width > 1 else ""): self[port][..., unit]
            for port in ports
            for unit in range(port.width)
        }

    def to_dataframe(self) -> DataFrame:
        """A row for each trial of each repeat: its setting, whether it finished, and each unit."""
        pandas, shape = checks.optional_module("pandas", "to_dataframe()"), self.finished.shape
        size = 16 * self.finished.size * (self._values.shape[-1] + len(self._grid.axes) + 4)
        require_memory(f"a data frame of {self!r}", size, "use its arrays instead")
        setting, repeat, trial = np.indices(shape).reshape(3, -1)
        columns = {"setting": setting}
        for name in self.axes:
            values = [self._grid.settings(number)[name] for number in range(shape[0])]
            columns[name] = pandas.Series(values).to_numpy()[setting]
        columns |= {"repeat": repeat, "trial": trial, "finished": self.finished.flatten()}
        columns |= {name: x.flatten() for name, x in self._units(self._ports).items()}
        frame: DataFrame = pandas.DataFrame(columns)
        return frame

    def plot(
        self,
        path: PathLike | None = None,
        ports: object = None,
        *,
        trials: object = None,
        ax: Axes | Sequence[Axes] | None = None,
    ) -> Figure:
        """Draw the distribution of each recorded unit, with a line or a bar for each setting.

        Args:
            path: Where to save the figure, if anywhere.
            ports: A key or a list of them, to draw only those.
            trials: The numbers of the trials to pool. By default, all.
            ax: The axes to draw on, one for each panel. By default, those of a new figure.
        """
        target = None if path is None else as_path("the path of a plot", path)
        keys = (
            self._ports if ports is None else ports if isinstance(ports, list | tuple) else [ports]
        )
        units = self._units([self._ports[at] for key in keys for at in self._find(key)])
        if not 0 < len(units) <= _MOST_PANELS or self._grid.size > _MOST_SETTINGS:
            raise SettingError(
                f"a plot may have 1 to {_MOST_PANELS} units and {_MOST_SETTINGS} settings, but "
                f"this has {len(units)} and {self._grid.size}; name ports=, or use to_dataframe()"
            )
        try:
            chosen: Any = (
                slice(None)
                if trials is None
                else np.arange(self.finished.shape[2])[np.array(trials, ndmin=1)]
            )
        except IndexError:
            raise checks.refuse(
                "trials", f"numbers below {self.finished.shape[2]}", trials
            ) from None
        labels = [self._grid.label(number) for number in range(self._grid.size)]
        panels = {name: [each[:, chosen].ravel() for each in x] for name, x in units.items()}
        grid = Panels(len(panels), self._title, ax, target)
        plot_outcomes(panels, labels, grid)
        if target is not None:
            save_figure(grid.figure, target)
        return grid.figure


def _stands_for(key: object, port: OutputPort) -> bool:
    if isinstance(key, Component):  # It may be a copy.
        return key.identity in (port.identity, port.owner.identity)
    return isinstance(key, str) and key in (port.full_name, port.owner.name, port.name)
