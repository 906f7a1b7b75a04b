"""The observed outcomes, and the units of a model that they are compared with."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ranvier import checks
from ranvier.errors import DataError, SettingError
from ranvier.fitting.table import Table, as_list
from ranvier.graph.ports import OutputPort
from ranvier.ir import Array
from ranvier.lowering.network import Network
from ranvier.training.checking import ports_of

MOST_CATEGORIES = 64
MOST_CONTINUOUS = 3
"""A density of more dimensions would need too many repeats."""


class Outcome(NamedTuple):
    """One column of outcomes, and the unit that stands for it among the recorded ports."""

    column: Hashable
    unit: int
    is_categorical: bool
    labels: Mapping[Any, float] | None = None
    """The model's value for each label in the column."""
    levels: Sequence[float] = ()
    """The values of a categorical outcome that the model can give."""
    is_positive: bool = False
    """Whether the model gives only positive values, such as times."""
    step: float = 0.0
    """The distance between those values, if they lie on a lattice."""


def read_outcomes(
    network: Network, outcomes: object, categorical: Any
) -> tuple[list[OutputPort], list[Outcome]]:
    """The ports to record, and the columns that are compared with their units."""
    if not isinstance(outcomes, Mapping) or not outcomes:
        raise checks.refuse("outcomes", 'a dict such as {time_port: "rt"}', outcomes)
    if not isinstance(categorical, Mapping):
        categorical = dict.fromkeys([] if categorical is None else as_list(categorical))
    ports, found = list[OutputPort](), list[Outcome]()
    for key, given in outcomes.items():
        own, columns = ports_of(network, key, "a key of outcomes"), as_list(given)
        if len(columns) != (width := sum(port.width for port in own)):
            raise SettingError(
                f"outcomes gives {len(columns)} columns for {key!r}, which sends {width} numbers; "
                "name one of its ports, or list a column or None for each number"
            )
        if any(port in ports for port in own):
            raise SettingError(f"outcomes names {key!r} twice; name each port once")
        for unit, column in enumerate(columns, sum(port.width for port in ports)):
            if column is not None:
                labels = _labels(column, categorical.get(column))
                found.append(Outcome(column, unit, column in categorical, labels))
        ports += own
    names = [outcome.column for outcome in found]
    if not names or len(set(names)) < len(names):
        raise SettingError(f"outcomes must name some columns, each once, but it names {names}")
    for name in categorical:
        checks.one_of("each of categorical", name, names)
    return ports, found


def _labels(column: Hashable, given: object) -> dict[Any, float] | None:
    if given is None:
        return None
    if not isinstance(given, Mapping) or not given:
        raise checks.refuse(f"categorical[{column!r}]", 'a dict such as {"left": 0}', given)
    return {label: checks.number(f"the value of {label!r}", x) for label, x in given.items()}


def observed_values(table: Table, outcomes: Sequence[Outcome], unfinished: Array) -> Array:
    """The outcomes as (trials, columns), with NaN in the trials that did not finish."""
    if unfinished.all():
        raise DataError("every row is flagged as unfinished, so there is no outcome to fit")
    columns = []
    for column, _, _, labels, *_ in outcomes:
        advice = (
            "convert it to numbers or, for choices, give the model's value for each label, as in "
            f"categorical={{{column!r}: {{'left': 0, 'right': 1}}}}"
        )
        columns.append(table.numbers(column, "outcomes", labels, unfinished, advice))
    return np.stack(columns, 1)


def category(levels: Sequence[float], values: Array) -> Array:
    """The number of the level that each value is, up to rounding, or -1."""
    codes = np.full(values.shape, -1)
    for code, level in enumerate(levels):
        np.putmask(codes, abs(values - level) <= 1e-6 * max(1, abs(level)), code)
    return codes


def described(outcome: Outcome, table: Table, observed: Array, pilot: Array) -> Outcome:
    """An outcome with what a pilot run shows of it. Data that the model cannot give is refused.

    The pilot's values are (settings, trials, repeats), from settings all over the bounds.
    """
    name, values = outcome.column, pilot[np.isfinite(pilot)]
    is_seen = np.isfinite(observed)
    if not values.size:
        raise DataError(
            f"the model gave no value for {name!r} anywhere within the bounds, as no trial "
            "finished; check its thresholds, its noise and its limit of passes"
        )
    levels = np.unique(values.round(6))
    if outcome.is_categorical:
        if len(levels) > MOST_CATEGORIES:
            raise DataError(
                f"the column {name!r} is categorical, but its port gives {len(levels)} different "
                "values; use a port that gives the choice itself, such as DECISION_OUTCOME"
            )
        if (is_wrong := is_seen & (category(levels.tolist(), observed) < 0)).any():
            raise DataError(
                f"the column {name!r} holds {observed[is_wrong][0]:g} in {table.rows(is_wrong)}, "
                f"but the model gives only {checks.shown(levels.tolist())}; recode the column, or "
                "give the model's value for each label in categorical="
            )
        return outcome._replace(levels=levels.tolist())
    low, high = values.min(), values.max()
    if ((observed < low) | (observed > high)).sum() > is_seen.sum() / 2:
        raise DataError(
            f"most of the column {name!r} is out of the model's reach: its median is "
            f"{np.nanmedian(observed):g}, but within the bounds the model gives {low:.3g} to "
            f"{high:.3g}. Convert its unit, such as milliseconds to seconds, or widen the bounds"
        )
    if len(levels) <= 2 < values.size:
        checks.warn(
            f"the model gives only {levels.tolist()} for {name!r}, which is fitted as a "
            "continuous outcome; name it in categorical="
        )
    if low > 0 and (is_wrong := observed <= 0).any():
        raise DataError(
            f"the column {name!r} holds {observed[is_wrong][0]:g} in {table.rows(is_wrong)}, but "
            "the model gives only positive values; drop such rows or, if they had no response, "
            "name a column that flags them in unfinished="
        )
    return outcome._replace(is_positive=bool(low > 0), step=_lattice_step(pilot[:, 0]))


def _lattice_step(settings: Array) -> float:
    """The usual distance between values, if most settings give the same values again and again."""
    steps = []
    for values in settings:
        levels, counts = np.unique(values[np.isfinite(values)].round(6), return_counts=True)
        if len(levels) > 2:
            steps.append(np.diff(levels).min() if np.mean(counts > 1) > 0.1 else 0.0)
    return float(np.median(steps)) if steps else 0.0
