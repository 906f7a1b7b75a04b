"""``ranvier search``: evolve a rule, and keep the checkpoint and all results in one folder."""

import argparse
import runpy
import sys
from pathlib import Path
from typing import Any

from ranvier import checks
from ranvier.errors import FileError
from ranvier.parallel import set_num_threads
from ranvier.search import suite
from ranvier.search.evolution import STRATEGIES, evolve
from ranvier.search.islands import ISLANDS
from ranvier.storage.atomic import write_atomically

_DEFAULT = "default: %(default)s"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add(
        "tasks",
        nargs="?",
        type=Path,
        help="a Python file, which is run, that defines `tasks` and perhaps `funnel` and `start`; "
        "default: small tasks on made-up data",
    )
    add("--evaluations", type=int, default=20_000, help=f"candidates in all; {_DEFAULT}")
    add("--minutes", type=float, help="stop breeding earlier, after this long")
    add("--seed", type=int, default=0, help=_DEFAULT)
    add("--population-size", type=int, default=128, help=_DEFAULT)
    add(
        "--strategy",
        choices=STRATEGIES,
        help="islands finds the best optimizers; default: islands for tasks that have a schedule, "
        "and otherwise evolution",
    )
    add("--islands", type=int, help="how many; default: 4")
    add("--threads", type=int, help="default: one for each core")
    add("--output", type=Path, default="search", help=f"a folder; {_DEFAULT}")
    add("--resume", action="store_true", help="go on from the checkpoint in the folder")
    add("--progress", action="store_true", help="show progress even where there is no terminal")


def main(options: argparse.Namespace) -> int:
    """Run a search. The exit status is 1 if every candidate failed."""
    set_num_threads(options.threads)
    minutes = None if options.minutes is None else checks.number("--minutes", options.minutes, 0)
    on_islands = options.strategy == ISLANDS or options.islands is not None
    problem, folder = _problem(options.tasks, on_islands), options.output
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"the folder {str(folder)!r} cannot be made: {error.strerror}") from None
    result = evolve(
        **problem,
        evaluations=options.evaluations,
        seed=options.seed,
        population_size=options.population_size,
        strategy=options.strategy,
        islands=options.islands,
        seconds=None if minutes is None else 60 * minutes,
        checkpoint=folder / "checkpoint.json",
        resume=options.resume,
        report_progress=options.progress or None,
    )
    # Files come first, since a reader such as `head` may close the pipe.
    write_atomically(folder / "report.md", f"{result.report()}\n".encode())
    if result.best is None:
        print(result.report())
        return 1
    result.best.save(folder / "best.json")
    result.plot(path=folder / "history.png")
    print(f"{result.report()}\n\nbest.json, report.md and history.png are in {folder}")
    return 0


def _problem(path: Path | None, on_islands: bool) -> dict[str, Any]:
    if path is None and on_islands:
        return {"tasks": suite.scheduled_tasks(), "funnel": suite.larger_tasks("cosine")}
    if path is None:
        return {"tasks": suite.small_tasks(), "funnel": suite.larger_tasks()}
    if not path.is_file():
        raise FileError(f"{str(path)!r} is not a file; give a Python file that defines `tasks`")
    try:
        compile(path.read_bytes(), path, "exec")
    except (SyntaxError, ValueError) as error:
        raise FileError(f"{str(path)!r} is not a Python file that can be run: {error}") from None
    sys.path.insert(0, str(path.resolve().parent))  # As for a script, so that it finds its modules.
    names = runpy.run_path(str(path))
    if "tasks" not in names:
        raise FileError(f"{str(path)!r} must define `tasks`, a list of search.Task")
    return {name: names[name] for name in ("tasks", "funnel", "start") if name in names}
