"""A fit's arguments, checked against the table and against a pilot run of the model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ranvier import checks
from ranvier.errors import DataError, SettingError
from ranvier.fitting.density import Likelihood
from ranvier.fitting.model import (
    FIRST_REPEAT,
    Design,
    copied_model,
    design_for,
    merged,
    read_parameters,
)
from ranvier.fitting.optimizers import spread_points
from ranvier.fitting.outcomes import (
    MOST_CONTINUOUS,
    Outcome,
    category,
    described,
    observed_values,
    read_outcomes,
)
from ranvier.fitting.table import Table, as_list
from ranvier.graph.learning import Learner
from ranvier.ir import Array
from ranvier.memory import require_memory
from ranvier.parallel.local import Local
from ranvier.training.runtime import runtime_of
from ranvier.training.settings import Arguments

if TYPE_CHECKING:
    from pandas import DataFrame

Objective = Callable[["DataFrame", "DataFrame"], float]

# By default, about so many trials are simulated for one score, within these repeats of each.
_TRIALS_PER_SCORE, _FEWEST_REPEATS, _MOST_REPEATS = 1 << 16, 512, 1 << 15
_PILOT_TRIALS, _PILOT_SETTINGS = 8, 16


class Group(NamedTuple):
    """Rows that share their estimates."""

    label: Any
    rows: Array
    design: Design


class Problem:
    """A private copy of a model, the table, and the score of any estimates for a group of rows.

    The ``inputs`` are as ``run`` takes them, with a trial for each row, and the ``arguments`` are
    those of ``fit``.
    """

    def __init__(self, net: Learner, table: Table, inputs: object, arguments: Arguments) -> None:
        get, network = arguments.get, runtime_of(net).network
        self.title, self.table, self.by = net.name, table, get("by")
        self.objective: Objective | None = checks.callback("objective", get("objective"))
        self.lapse = checks.number("lapse", get("lapse", 0.0), 0, 0.5)
        self.unfinished_column = get("unfinished")
        ports, outcomes = read_outcomes(network, get("outcomes"), get("categorical"))
        free = read_parameters(network, table, get("parameters"), get("depends_on"))
        self._require_scorable(outcomes)
        self.observed = observed_values(table, outcomes, self._unfinished())
        model, dataset = copied_model(net, inputs, ports, free, arguments)
        if dataset.size not in (1, len(table)):
            raise DataError(f"the inputs have {dataset.size} trials, but the data has {len(table)}")
        self.model = model._replace(units=[outcome.unit for outcome in outcomes])
        self.seed = model.simulator.seed
        self.names = [
            each.name_at(code)
            for each in free
            for code in range(len(each.levels.labels) if each.levels else 1)
        ]
        self.groups = [
            Group(label, rows, design_for(free, dataset, rows)) for label, rows in self._rows()
        ]
        self._doubt_groups()
        self._choose_repeats(get("repeats"), get("independent"))
        everything = merged(design_for(free, dataset, np.arange(len(table))))
        self.outcomes = self._piloted(outcomes, everything)
        self._likelihoods: Local[Likelihood] = Local(4)

    def _require_scorable(self, outcomes: Sequence[Outcome]) -> None:
        continuous = [outcome.column for outcome in outcomes if not outcome.is_categorical]
        if self.objective is None and len(continuous) > MOST_CONTINUOUS:
            raise SettingError(
                f"a likelihood may have {MOST_CONTINUOUS} continuous outcomes, but there are "
                f"{continuous}; fit fewer, or give an objective"
            )
        if self.objective is not None and self.lapse:
            raise SettingError("lapse is part of the likelihood, which objective= replaces")

    def _unfinished(self) -> Array:
        if self.unfinished_column is None:
            return np.zeros(len(self.table), bool)
        return self.table.flags(self.unfinished_column, "unfinished")

    def _rows(self) -> list[tuple[Any, Array]]:
        """The label and the rows of each group."""
        if self.by is None:
            return [(0, np.arange(len(self.table)))]
        columns = [self.table.levels(name, "by") for name in as_list(self.by)]
        if not columns:
            raise checks.refuse("by", "a column, or a list of some", self.by)
        keys, groups = np.unique([c.codes for c in columns], return_inverse=True, axis=1)
        labels = [
            (*(c.labels[code] for c, code in zip(columns, key, strict=True)),) for key in keys.T
        ]
        return [
            (label if len(label) > 1 else label[0], np.flatnonzero(groups.ravel() == number))
            for number, label in enumerate(labels)
        ]

    def name_of(self, group: Group) -> str:
        """A group in words."""
        return "the table" if self.by is None else f"{self.by} {group.label!r}"

    def _doubt_groups(self) -> None:
        for group in self.groups:
            count, names = np.isfinite(self.observed[group.rows, 0]).sum(), group.design.names
            if count <= len(names) and (self.objective is None or not count):
                raise DataError(
                    f"{self.name_of(group)} has {count} trials with an outcome, which is too few "
                    f"for {len(names)} estimates; drop that group, or free fewer parameters"
                )
            if missing := [name for name in self.names if name not in names]:
                checks.warn(f"{self.name_of(group)} has no rows for {missing}, which will be NaN")

    def _choose_repeats(self, given: object, independent: object) -> None:
        """Settle which trials are simulated, how often, and in blocks of what width."""
        groups = [group._replace(design=merged(group.design)) for group in self.groups]
        if given is not None and checks.whole("repeats", given) > FIRST_REPEAT:
            raise checks.refuse("repeats", "at most 2**29", given)

        def choose(groups: list[Group]) -> None:
            most = max(len(group.design.uses) for group in groups)
            default = 1 << round(np.log2(_TRIALS_PER_SCORE / most).clip(0))
            repeats = int(np.clip(default, _FEWEST_REPEATS, _MOST_REPEATS))
            self.repeats = repeats if given is None else checks.whole("repeats", given)
            self.rough_repeats = min(self.repeats, max(self.repeats // 4, _FEWEST_REPEATS))
            """For the first part of a search, which only has to come close."""
            size = 64 * self.repeats * most * (1 + len(self.model.units))
            require_memory(f"{self.repeats} repeats of {most} trials", size, "lower repeats")
            width = self.model.simulator.width_for(self.rough_repeats)
            self.model = self.model._replace(width=width)

        choose(groups)
        if independent is None:
            # Merging gives trials other neighbours, which must make no difference either.
            designs = [group.design for group in (*groups, *self.groups)]
            independent = self.model.has_independent_trials(designs)
        self.is_independent = checks.flag("independent", independent)
        if self.is_independent:
            self.groups = groups
        else:
            choose(self.groups)

    def _piloted(self, outcomes: Sequence[Outcome], design: Design) -> list[Outcome]:
        """The outcomes, with what runs from all over the bounds show of them."""
        size, count = len(design.names), len(design.uses)
        points = [np.zeros(size), np.ones(size), *spread_points(size, 0)[:_PILOT_SETTINGS]]
        repeats = range(max(self.model.width, 64))

        def pilot(trials: int) -> list[Outcome]:
            part = design.only(np.linspace(0, count - 1, min(count, trials), dtype=int))
            runs = np.array([self.model.simulate(part, design.values(x), repeats) for x in points])
            return [
                described(outcome, self.table, self.observed[:, at], runs[..., at].swapaxes(1, 2))
                for at, outcome in enumerate(outcomes)
            ]

        try:
            return pilot(_PILOT_TRIALS)
        except DataError:
            if count <= _PILOT_TRIALS:
                raise
        # An outcome may need an input that the few trials did not have.
        return pilot(32 * _PILOT_TRIALS)

    def trial_scores(self, number: int, values: Array, repeats: int, first: int = 0) -> Array:
        """The log likelihood of each trial of a group, from the repeats numbered from ``first``."""
        _, rows, design = self.groups[number]
        arguments = self.outcomes, self.observed[rows], design.conditions, repeats, self.lapse
        likelihood = self._likelihoods.get(lambda: Likelihood(*arguments), (number, repeats))
        return likelihood(self.model.simulate(design, values, range(first, first + repeats)))

    def score(self, number: int, values: Array, repeats: int, picks: Array | None = None) -> float:
        """The log likelihood or the objective of a group, or of some picks from its rows."""
        if self.objective is None:
            scores = self.trial_scores(number, values, repeats)
            # Sorted, so that the order of the rows changes no bit.
            return float(np.sort(scores if picks is None else scores[picks]).sum())
        group = self.groups[number]
        copies = max(1, repeats // np.bincount(group.design.conditions).max())
        simulated = self.simulated_table(group, values, copies)
        observed = self.table.frame.iloc[group.rows if picks is None else group.rows[picks]]
        at = dict(zip(group.design.names, values.tolist(), strict=True))
        return checks.number(f"the objective at {at}", self.objective(simulated, observed.copy()))

    def simulated_table(
        self, group: Group, values: Array, copies: int, first: int = 0
    ) -> DataFrame:
        """So many copies of a group's rows, each with outcomes of its own from the model."""
        conditions = group.design.conditions
        counts, order = np.bincount(conditions), np.argsort(conditions, kind="stable")
        ranks = np.empty(len(order), int)
        ranks[order] = np.arange(len(order)) - np.repeat(counts.cumsum() - counts, counts)
        repeats = range(first, first + copies * counts.max())
        size = 16 * len(self.outcomes) * len(repeats) * len(counts)
        size += 16 * copies * len(conditions) * self.table.frame.shape[1]
        require_memory(f"{copies} copies of the table", size, "take fewer repeats")
        numbers = np.arange(copies)[:, None]
        found = self.model.simulate(group.design, values, repeats)
        found = found[numbers * counts[conditions] + ranks, conditions].reshape(-1, found.shape[-1])
        frame = self.table.frame.iloc[np.tile(group.rows, copies)].copy()
        for outcome, column in zip(self.outcomes, found.T, strict=True):
            frame[outcome.column] = _labelled(outcome, column)
        if self.unfinished_column is not None:
            frame[self.unfinished_column] = np.isnan(found[:, 0])
        return frame.assign(repeat=numbers.repeat(len(conditions)), finished=~np.isnan(found[:, 0]))


def _labelled(outcome: Outcome, values: Array) -> Array:
    """Simulated values in the labels of their column, where it has those."""
    if outcome.labels is None:
        return values
    labels = np.array([*outcome.labels, None], object)
    found: Array = labels[category([*outcome.labels.values()], values)]
    return found
