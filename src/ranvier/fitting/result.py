"""The result of ``fit``."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ranvier import checks
from ranvier.drawing.curves import save_figure
from ranvier.drawing.outcomes import Comparison, Panels, plot_comparisons
from ranvier.errors import SettingError
from ranvier.fitting.outcomes import category
from ranvier.fitting.problem import Problem
from ranvier.fitting.search import Estimates
from ranvier.fitting.table import Table, as_list
from ranvier.ir import Array
from ranvier.storage.atomic import PathLike, as_path

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

_MOST_PANELS, _PLOTTED_TRIALS = 48, 50_000


class Fit:
    """The result of ``fit``: the estimates for each group, and how well they fit.

    Read ``parameters``, ``intervals`` and ``statistics``, and compare the model with the data
    through ``plot`` and ``simulate``.

    Args:
        problem: The model and the table. Only ``fit`` makes a ``Fit``.
        found: What the search found for each group.
        interval: The share of the resamples that an interval covers.
        evaluations: How many scores were simulated.
    """

    def __init__(
        self, problem: Problem, found: Sequence[Estimates], interval: float, evaluations: int
    ) -> None:
        self._problem, self._found, self._interval = problem, found, interval
        self._values = [
            group.design.values(estimates.point)
            for group, estimates in zip(problem.groups, found, strict=True)
        ]
        self.evaluations = evaluations
        """How many scores were simulated. Those from a checkpoint do not count."""
        self.repeats = problem.repeats
        """How often each distinct trial was simulated for a score."""
        self.independent = problem.is_independent
        """Whether trials were taken to be free of the ones before them."""

    def __repr__(self) -> str:
        table = self.parameters.join(self.statistics).to_string(float_format="{:.5g}".format)
        return f"Fit of {self._problem.title!r}\n{table}"

    def _frame(self, rows: Sequence[dict[str, Any]], columns: Sequence[str]) -> DataFrame:
        import pandas

        labels, by = [group.label for group in self._problem.groups], self._problem.by
        index = pandas.Index(labels).set_names([None] if by is None else as_list(by))
        return pandas.DataFrame(rows, index, [*columns])

    def _by_name(self, values: Sequence[Array]) -> DataFrame:
        pairs = zip(self._problem.groups, values, strict=True)
        rows = [dict(zip(group.design.names, row, strict=True)) for group, row in pairs]
        return self._frame(rows, self._problem.names)

    @property
    def parameters(self) -> DataFrame:
        """The estimates: a row for each group, and columns named ``key`` or ``key[level]``."""
        return self._by_name(self._values)

    @property
    def intervals(self) -> DataFrame:
        """Bootstrap percentile intervals, in the columns ``(key, "low")``, ``(key, "high")``."""
        import pandas

        if not len(self._found[0].resampled):
            raise SettingError("this fit has no intervals; fit with bootstrap=1000, say")
        pairs = zip(self._problem.groups, self._found, strict=True)
        samples = [group.design.values(estimates.resampled) for group, estimates in pairs]
        shares = {"low": (1 - self._interval) / 2, "high": (1 + self._interval) / 2}
        ends = {
            end: self._by_name([np.quantile(x, share, 0) for x in samples])
            for end, share in shares.items()
        }
        columns = {(name, end): ends[end][name] for name in self._problem.names for end in ends}
        return pandas.DataFrame(columns)

    @property
    def statistics(self) -> DataFrame:
        """For each group: its trials, and its log likelihood, AIC and BIC, or its objective."""
        rows = []
        for (_, trials, design), (_, score, _) in zip(
            self._problem.groups, self._found, strict=True
        ):
            count, free = len(trials), len(design.names)
            criteria = {"aic": 2 * free - 2 * score, "bic": free * np.log(count) - 2 * score}
            has_likelihood = self._problem.objective is None
            figures = (
                {"log_likelihood": score, **criteria} if has_likelihood else {"objective": score}
            )
            rows.append({"trials": count, **figures})
        return self._frame(rows, [*rows[0]])

    def _total(self, name: str) -> float:
        if self._problem.objective is not None:
            raise SettingError(f"a fit to an objective has no {name}; see its statistics")
        return float(self.statistics[name].sum())

    @property
    def log_likelihood(self) -> float:
        """The log likelihood at the estimates, summed over the groups."""
        return self._total("log_likelihood")

    @property
    def aic(self) -> float:
        """Akaike's information criterion, summed over the groups. Lower is better."""
        return self._total("aic")

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, summed over the groups. Lower is better."""
        return self._total("bic")

    def simulate(self, repeats: int = 1) -> DataFrame:
        """The table with the model's outcomes under the estimates, without lapses.

        Args:
            repeats: How many copies of the table to give. The column ``repeat`` numbers them, and
                ``finished`` is False where a trial did not end, and has no outcome.
        """
        import pandas

        problem, repeats = self._problem, checks.whole("repeats", repeats)
        parts = [
            problem.simulated_table(group, values, repeats, problem.repeats)
            for group, values in zip(problem.groups, self._values, strict=True)
        ]
        frame: DataFrame = pandas.concat(parts)
        rows = np.concatenate([np.tile(group.rows, repeats) for group in problem.groups])
        return frame.take(np.lexsort([rows, frame["repeat"]]))

    def plot(
        self,
        path: PathLike | None = None,
        by: Hashable | Sequence[Hashable] = None,
        *,
        ax: Axes | Sequence[Axes] | None = None,
    ) -> Figure:
        """Draw the observed outcomes as bars and the model's as lines, in a colour for each choice.

        Args:
            path: Where to save the figure, if anywhere.
            by: The columns whose levels each get a panel. By default, those of the fit's groups;
                an empty list pools all rows.
            ax: The axes to draw on, one for each panel. By default, those of a new figure.
        """
        problem, target = self._problem, None if path is None else as_path("a plot's path", path)
        by = problem.by if by is None else by
        names, table = [] if by is None else as_list(by), problem.table
        columns = [table.levels(name, "by") for name in names]
        codes = np.array([np.zeros(len(table), int), *(column.codes for column in columns)])
        keys, panels = np.unique(codes, return_inverse=True, axis=1)
        if keys.shape[1] > _MOST_PANELS:
            raise SettingError(
                f"a plot may have {_MOST_PANELS} panels, but {names} make {keys.shape[1]}; name "
                "other columns in by=, or pool all rows with by=[]"
            )
        copies = -(-_PLOTTED_TRIALS * min(keys.shape[1], 8) // len(table))
        simulated = Table(self.simulate(copies))
        is_endless = ~simulated.flags("finished", "a plot")
        columns_of = [
            simulated.numbers(outcome.column, "a plot", outcome.labels, is_endless)
            for outcome in problem.outcomes
        ]
        values = np.stack(columns_of, 1).reshape(copies, len(table), -1)
        drawn = []
        for number, key in enumerate(keys.T):
            parts = zip(names, columns, key[1:], strict=True)
            title = ", ".join(f"{name} = {column.labels[code]}" for name, column, code in parts)
            rows = panels.ravel() == number
            model = values[:, rows].reshape(-1, values.shape[-1])
            drawn += self._comparisons(title, problem.observed[rows], model)
        grid = Panels(len(drawn), problem.title, ax, target)
        plot_comparisons(drawn, grid)
        if target is not None:
            save_figure(grid.figure, target)
        return grid.figure

    def _comparisons(self, title: str, observed: Array, model: Array) -> list[Comparison]:
        """One for each continuous outcome, split by the first categorical one; or that alone."""
        outcomes = self._problem.outcomes
        choices = {"all trials": (~np.isnan(observed[:, 0]), ~np.isnan(model[:, 0]))}
        for at, outcome in [(at, o) for at, o in enumerate(outcomes) if o.is_categorical][:1]:
            texts = {value: label for label, value in (outcome.labels or {}).items()}
            codes = [category(outcome.levels, values[:, at]) for values in (observed, model)]
            choices = {
                f"{outcome.column} = {texts.get(x, f'{x:g}')}": (codes[0] == n, codes[1] == n)
                for n, x in enumerate(outcome.levels)
            }
        continuous = [
            Comparison(title, str(outcome.column), choices, (observed[:, at], model[:, at]))
            for at, outcome in enumerate(outcomes)
            if not outcome.is_categorical
        ]
        return continuous or [Comparison(title, "", choices, None)]
