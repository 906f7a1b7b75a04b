"""The progress bar. It appears only once work has gone on long enough to want one."""

import sys
import time
from collections.abc import Callable
from enum import Enum
from typing import Any, Self

from ranvier import checks

QUIET_SECONDS = 0.5


class ReportProgress(Enum):
    """Whether to show a progress bar. By default there is one in a terminal or a notebook."""

    OFF = 0
    ON = 1


ShowProgress = ReportProgress | bool | None


def is_wanted(report_progress: object) -> bool | None:
    """Whether a bar was asked for, or None if that was left open."""
    if report_progress is None:
        return None
    choice = checks.one_of("report_progress", report_progress, (*ReportProgress, True, False))
    return choice in (True, ReportProgress.ON)


def _is_watched() -> bool:
    is_terminal = sys.stderr is not None and hasattr(sys.stderr, "isatty") and sys.stderr.isatty()
    return is_terminal or "ipykernel" in sys.modules


class Progress:
    """A context manager around long work, which reports how much is done and a short status."""

    def __init__(self, title: str, total: int | None, wanted: object = None) -> None:
        self.title, self.total = title, total
        self._wanted = is_wanted(wanted)
        self._due = time.monotonic() + (0 if self._wanted else QUIET_SECONDS)
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Leave the bar as it is."""
        if self._bar is not None:
            self._bar.refresh()  # In a notebook, stopping does not draw the last update.
            self._bar.stop()

    def update(self, done: int, loss: Callable[[], float] | None = None, status: str = "") -> None:
        """Say how much is done so far, with a status or the way to get the latest loss."""
        if self._bar is None:
            if self._wanted is False or time.monotonic() < self._due:
                return
            if not (self._wanted or _is_watched()):
                self._wanted = False
                return
            self._bar = self._start()
        status = status if loss is None else f"loss {loss():.4g}"
        self._bar.update(self._bar.task_ids[0], completed=done, total=self.total, status=status)

    def _start(self) -> Any:
        from rich import progress
        from rich.console import Console

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.fields[status]}", markup=False),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            console=Console(stderr=True),
            redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),
        )
        title = self.title if self.title.isprintable() else ascii(self.title)
        bar.add_task(title, total=self.total, status="")
        bar.start()
        return bar
