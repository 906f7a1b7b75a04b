"""A composition as a fit sees it: outcomes, as a function of some free parameters."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ranvier import checks
from ranvier.component import Slot
from ranvier.composition.simulating import copied_simulator, read_trials
from ranvier.errors import SettingError
from ranvier.fitting.table import Levels, Table
from ranvier.graph.learning import Learner
from ranvier.graph.ports import OutputPort
from ranvier.ir import Array
from ranvier.lowering.network import Network
from ranvier.parallel.grid import Axis, Grid, read_grid
from ranvier.parallel.simulation import MOST_REPEATS, Block, Simulator
from ranvier.training.data import Dataset
from ranvier.training.settings import Arguments

# Data that was simulated with the fit's own seed must not meet the same noise again.
FIRST_REPEAT = MOST_REPEATS // 2

# If the usual lanes would simulate more trials than this, the probe for dependence takes few.
_MOST_PROBED_TRIALS, _FEW_LANES = 1 << 16, 8


class Free(NamedTuple):
    """A parameter to estimate. The two values of its axis are its bounds."""

    name: str
    axis: Axis
    levels: Levels | None = None
    """Those of the column that it depends on."""

    def name_at(self, code: int) -> str:
        """The name of its estimate for one level."""
        return self.name if self.levels is None else f"{self.name}[{self.levels.labels[code]}]"


def read_parameters(
    network: Network, table: Table | None, parameters: object, depends_on: Any
) -> list[Free]:
    """The free parameters, with their bounds checked."""
    if not isinstance(parameters, Mapping) or not parameters:
        raise checks.refuse("parameters", 'a dict such as {"ddm.rate": (0, 4)}', parameters)
    if not isinstance(depends_on := depends_on or {}, Mapping):
        raise checks.refuse("depends_on", 'a dict such as {"ddm.rate": "column"}', depends_on)

    def axes(keys: Mapping[Any, Any]) -> tuple[Axis, ...]:
        return read_grid(network, {}, {}, None, dict.fromkeys(keys, (0, 1)), None).axes

    columns = {a.slots: c for a, c in zip(axes(depends_on), depends_on.values(), strict=True)}
    found = []
    for (key, given), axis in zip(parameters.items(), axes(parameters), strict=True):
        name = key if isinstance(key, str) else axis.name
        bounds = checks.finite_array(f"the bounds of {name}", given)
        if bounds.shape != (2,) or not bounds[0] < bounds[1]:
            raise checks.refuse(f"the bounds of {name}", "(low, high), the lower first", given)
        column = columns.pop(axis.slots, None)
        levels = None if column is None or table is None else table.levels(column, "depends_on")
        found.append(Free(name, axis._replace(values=bounds.tolist()), levels))
    for axis in axes(depends_on):
        if axis.slots in columns:
            raise SettingError(f"depends_on names {axis.name}; give it bounds in parameters too")
    return found


class Design(NamedTuple):
    """The trials that are simulated for some rows of the table, and the estimates that they use."""

    dataset: Dataset
    uses: Array
    """For each simulated trial and free parameter, the number of the estimate."""
    conditions: Array
    """For each row, the number of its simulated trial."""
    names: list[str]
    bounds: Array
    """(estimates, 2)."""

    def values(self, points: Array) -> Array:
        """The estimates at some points of the unit cube."""
        low, high = self.bounds.T
        values: Array = np.clip(low + points * (high - low), low, high)
        return values

    def probe_values(self) -> Array:
        """Estimates off the centre, since a round value such as 0 could hide an effect."""
        return self.values(np.full(len(self.names), 0.382))

    def only(self, trials: Array) -> "Design":
        """Some of the simulated trials, each as a row of its own."""
        dataset, rows = _rows_of(self.dataset, trials), np.arange(len(trials))
        return self._replace(dataset=dataset, uses=self.uses[trials], conditions=rows)


def design_for(free: Sequence[Free], dataset: Dataset, rows: Array) -> Design:
    """A trial for each of some rows, in their order."""
    names, bounds, uses = list[str](), list[Sequence[float]](), []
    for each in free:
        codes = np.zeros(len(rows), int) if each.levels is None else each.levels.codes[rows]
        present, numbers = np.unique(codes, return_inverse=True)
        uses.append(len(names) + numbers)
        names += map(each.name_at, present)
        bounds += [each.axis.values] * len(present)
    order = np.arange(len(rows))
    return Design(_rows_of(dataset, rows), np.stack(uses, 1), order, names, np.array(bounds))


def merged(design: Design) -> Design:
    """The same rows, with one trial for all that are alike. Their order then has no effect."""
    tables = [table for table in design.dataset.tables.values() if len(table) > 1]
    _, firsts, conditions = np.unique(
        np.hstack([design.uses, *tables]), return_index=True, return_inverse=True, axis=0
    )
    return design.only(firsts)._replace(conditions=conditions.ravel()[design.conditions])


def _rows_of(dataset: Dataset, rows: Array) -> Dataset:
    tables = {slot: x[rows] if len(x) > 1 else x for slot, x in dataset.tables.items()}
    return dataset._replace(tables=tables, size=len(rows))


class Model(NamedTuple):
    """Simulates designs in blocks of one width, so that all use one compiled program."""

    simulator: Simulator
    axes: Sequence[Axis]
    units: Sequence[int]
    """Which of the recorded numbers are outcomes."""
    width: int = 1

    def simulate(
        self, design: Design, values: Array, repeats: range, first_trial: int = 0
    ) -> Array:
        """The outcomes as (repeats, trials, outcomes), with NaN where a trial did not finish."""
        uses = design.uses
        starts = [0, *(np.flatnonzero((uses[1:] != uses[:-1]).any(1)) + 1).tolist()]
        known = {key: self._filling(values[[*key]]) for key in {(*uses[at],) for at in starts}}
        (_, first), *changes = [(at, known[(*uses[at],)]) for at in starts]
        start, parts = self.simulator.start_for(first), []
        for at in range(0, len(repeats), self.width):
            numbers = FIRST_REPEAT + np.array(repeats[at : at + self.width])
            block = Block(design.dataset, len(uses), numbers, [start], changes, first_trial)
            parts.append(self.simulator.run(block, self.width).values[..., self.units])
        return np.concatenate(parts, dtype=float)

    def _filling(self, values: Array) -> dict[Slot, Array]:
        pairs = zip(self.axes, values, strict=True)
        return Grid(tuple(axis._replace(values=[value]) for axis, value in pairs)).filling(0)

    def has_independent_trials(self, designs: Sequence[Design]) -> bool:
        """Whether every trial gives the same in its place as alone, with the same noise."""
        if self.simulator.is_memoryless:
            return True
        is_long = self.width * sum(len(design.uses) for design in designs) > _MOST_PROBED_TRIALS
        model = self._replace(width=min(self.width, _FEW_LANES)) if is_long else self
        for design in designs:
            values, repeats = design.probe_values(), range(model.width)
            together = model.simulate(design, values, repeats)
            for trial in range(1, len(design.uses)):
                alone = model.simulate(design.only(np.array([trial])), values, repeats, trial)
                if not np.allclose(alone[:, 0], together[:, trial], 1e-9, 1e-12, equal_nan=True):
                    return False
        return True


def copied_model(
    net: Learner,
    inputs: object,
    ports: Sequence[OutputPort],
    free: Sequence[Free],
    arguments: Arguments,
) -> tuple[Model, Dataset]:
    """A private copy of a composition that records some ports, and the inputs as tables for it."""
    seed, context = checks.seed("seed", arguments.get("seed")), arguments.get("context")
    settings, source = read_trials(net, inputs, arguments)
    grid = Grid(tuple(each.axis for each in free))
    simulator, grid, dataset = copied_simulator(
        net, context, settings, source.dataset, grid, ports, seed
    )
    return Model(simulator, grid.axes, [*range(sum(port.width for port in ports))]), dataset
