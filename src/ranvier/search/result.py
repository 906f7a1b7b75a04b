"""What a search found."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ranvier import rules
from ranvier.drawing.curves import new_axes, save_figure
from ranvier.errors import ArgumentError
from ranvier.search.funnel import Stage
from ranvier.search.population import Candidate, Generation
from ranvier.storage.atomic import PathLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False)
class Result:
    """What ``evolve`` found. ``best`` is the winning rule, and ``print`` shows a report.

    Attributes:
        tasks: The names of the tasks.
        front: The candidates that no other matches in loss, operations and state, best first.
        history: A row for each generation.
        funnel: The stages that chose the winner.
    """

    tasks: list[str]
    front: list[Candidate]
    history: list[Generation]
    funnel: list[Stage]

    @property
    def winner(self) -> Candidate | None:
        """The first of the last stage that anyone finished, or else the first of the front."""
        for stage in reversed(self.funnel):
            if stage.ranking and stage.ranking[0][1] < math.inf:
                return stage.ranking[0][0]
        return self.front[0] if self.front else None

    @property
    def best(self) -> rules.Rule | None:
        """The winner's rule. It is None if every candidate failed."""
        return None if self.winner is None else self.winner.rule

    @property
    def loss(self) -> float:
        """The best rule's loss on the tasks of the search, as their geometric mean."""
        return math.inf if self.winner is None else self.winner.loss

    def __repr__(self) -> str:
        found = "all failed" if self.best is None else f"{self.best!r} has loss {self.loss:.4g}"
        return f"<Result of {self.history[-1].evaluations} candidates: {found}>"

    def __str__(self) -> str:
        return self.report()

    def report(self) -> str:
        """The counts, the best rule's equations, the front and the funnel, as Markdown."""
        last = self.history[-1]
        lines = [
            f"# Search on {', '.join(map(_cell, self.tasks))}",
            "",
            f"{last.evaluations} candidates in {len(self.history)} generations: {last.trained} "
            f"trained, {last.cached} known by their behaviour, {last.stopped} stopped as hopeless, "
            f"{last.failed} not finite.",
            "",
        ]
        if self.best is None:
            advice = "Start from other rules or lower learning rates, or scale the data."
            return "\n".join([*lines, f"Every candidate failed, so there is no best. {advice}"])
        start = self.history[0].best_loss
        lines += [
            f"The best, {_cell(self.best.name)}, has loss {self.loss:.4g}. "
            f"The best starting rule had {start:.4g}.",
            *("", "```", str(self.best), "```"),
        ]
        lines += _table("Pareto front", [(member, member.loss) for member in self.front])
        for stage in self.funnel:
            lines += _table(f"Funnel: {_cell(stage.task)}", stage.ranking)
        return "\n".join(lines)

    def plot(
        self, axes: Axes | None = None, *, ax: Axes | None = None, path: PathLike | None = None
    ) -> Axes:
        """Draw the best loss and the population's median against the candidates tried.

        Args:
            axes: Another name for ``ax``.
            ax: The axes to draw in. By default they are new.
            path: A file to write the picture to. Its suffix picks the format.
        """
        if axes is not None and ax is not None:
            raise ArgumentError("plot() got both axes and ax=; give one")
        axes = ax or axes or new_axes(path)
        rows = [row for row in self.history if row.best_loss < math.inf]
        counts, marker = [row.evaluations for row in rows], "o" if len(rows) == 1 else ""
        best, median = [row.best_loss for row in rows], [row.median_loss for row in rows]
        axes.plot(counts, best, drawstyle="steps-post", marker=marker, label="best")
        axes.plot(counts, median, linewidth=1, marker=marker, label="median of the population")
        if rows and min(best) > 0 and max(median) > 5 * min(best):
            axes.set_yscale("log")
        axes.set(xlabel="candidates", ylabel="loss")
        axes.set_title(", ".join(self.tasks), parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
        if path is not None:
            save_figure(axes.figure, path)
        return axes


def _cell(name: str) -> str:
    """A name that stays text, on one line."""
    printable = name if name.isprintable() else ascii(name)
    return "".join(f"\\{c}" if c in "\\`*[]<>|" else c for c in printable)


def _table(title: str, rows: list[tuple[Candidate, float]]) -> list[str]:
    lines = ["", f"## {title}", "", "| Rule | Loss | Operations | State |", "|---|--:|--:|--:|"]
    for member, loss in rows:
        operations, state = member.cost
        lines.append(f"| {_cell(member.rule.name)} | {loss:.4g} | {operations} | {state} |")
    return lines
