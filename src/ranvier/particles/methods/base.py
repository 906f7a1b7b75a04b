"""Ask for candidates, tell their fitness: what every method shares, and the loop over it."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ranvier import checks
from ranvier.component import Setting
from ranvier.errors import DataError, SettingError
from ranvier.ir import Array
from ranvier.parallel import require_memory
from ranvier.particles.bounds import Bounds, BoundsLike, read_bounds
from ranvier.particles.fitness import Fitness
from ranvier.particles.methods import checkpoint as files
from ranvier.particles.methods.record import Choice, Generation, Result, Standing
from ranvier.particles.methods.reevaluation import choose
from ranvier.particles.population import Population, as_seed, stream
from ranvier.storage.atomic import PathLike, as_path
from ranvier.training.progress import Progress, ShowProgress

Arrays = dict[str, Array]
Random = np.random.Generator

_ASKING, _TELLING = 1, 2


def within(low: float, high: float = np.inf) -> Setting[float]:
    """A setting that is a number within closed bounds."""
    return Setting(lambda what, value: checks.number(what, value, low, high), is_code=False)


def at_least(least: int) -> Setting[int]:
    """A setting that is a whole number."""
    return Setting(lambda what, value: checks.whole(what, value, least), is_code=False)


class Told(NamedTuple):
    """A generation as it came back."""

    rows: Array
    """The candidates, with any changes that were made to them."""
    fitness: Array
    """Infinite for those that failed."""
    note: Any
    """What ``_propose`` gave beside the rows."""
    best: Array
    """The best weights so far, this generation included."""


class Method(ABC):
    """The base of the black-box searches over weights, which minimise a fitness.

    Call ``minimize``, or alternate ``ask`` and ``tell``. A member fails if its fitness or any of
    its weights is NaN or infinite; it then ranks last.

    Args:
        population: The members to start from, whose number is the size of each generation. It is
            not changed.
        seed: Fixes each generation's random draws. None is the population's seed.
        bounds: Limits that no candidate goes beyond: a tuple (low, high) for all weights, a dict of
            such pairs by the names of ``named_weights``, or a list with a pair for each weight. A
            limit is a number, an array, or None for no limit.
    """

    least_size: ClassVar[int] = 2
    copies: ClassVar[int]
    """How many arrays of the population's size a generation needs at once."""

    def __init__(
        self, population: Population, seed: int | None = None, bounds: BoundsLike | None = None
    ) -> None:
        if not isinstance(population, Population):
            raise checks.refuse(f"the first argument of {self!r}", "a Population", population)
        checks.whole(f"the size of a population for {self!r}", len(population), self.least_size)
        rows = population.weights.numpy()
        what = f"{self!r} on {len(rows)} members with {rows.shape[1]} weights each"
        require_memory(what, self._bytes_needed(rows), "lower size")
        if not np.isfinite(rows).all():
            raise SettingError(f"{self!r} cannot start from weights that are not finite")
        self._like, self._size = population[:1], len(rows)
        seed = population.seed if seed is None else as_seed(seed)
        limits = None if bounds is None else read_bounds(bounds, population.template)
        self._standing = Standing(seed, 0, np.inf, rows[0], {}, limits)
        rows = rows if limits is None else _brought_within(limits, rows)
        self._standing = Standing(seed, 0, np.inf, rows[0].copy(), self._start(rows), limits)
        self._history: list[Generation] = []
        self._asked: tuple[Standing, Population, Any] | None = None

    def __repr__(self) -> str:
        return type(self).__name__

    @abstractmethod
    def _start(self, rows: Array) -> Arrays:
        """The state before the first generation."""

    @abstractmethod
    def _propose(self, state: Arrays, random: Random) -> tuple[Array, Any]:
        """Candidates in a new array, and a note for ``_update``. The state is not changed."""

    @abstractmethod
    def _update(self, state: Arrays, told: Told, random: Random) -> Arrays:
        """The next state, in new arrays wherever it differs."""

    def _finalists(self, state: Arrays) -> Array:
        """Rows that may be the best, the likeliest first. There are at least as many as members."""
        return self._propose(state, self._random(_ASKING))[0]

    def _bounded(self, rows: Array) -> Array:
        return rows if self.bounds is None else self.bounds.clip(rows)

    def _bytes_needed(self, rows: Array) -> int:
        return self.copies * rows.nbytes

    @property
    def bounds(self) -> Bounds | None:
        """The rows ``low`` and ``high``, which no candidate goes beyond."""
        return self._standing.bounds

    @property
    def generation(self) -> int:
        """How many generations have been told."""
        return self._standing.generation

    @property
    def best_fitness(self) -> float:
        """The fitness of ``best``, or infinity if there was no finite one."""
        return self._choice().fitness

    @property
    def best(self) -> Any:
        """A new member with the weights that had the lowest fitness, or None if there are none.

        From ``reevaluate`` until the next generation, it is the member that was chosen there.
        """
        if self.best_fitness == np.inf:
            return None
        return self._like.template.member(self._choice().weights)

    @property
    def history(self) -> tuple[Generation, ...]:
        """One row for each generation."""
        return tuple(self._history[: self.generation])

    def ask(self) -> Population:
        """The next candidates: the same object until ``tell``. They may be changed in place."""
        standing = self._standing
        if self._asked is None or self._asked[0] is not standing:
            with np.errstate(all="ignore"):
                rows, note = self._propose(standing.arrays, self._random(_ASKING))
            self._asked = standing, self._population_of(rows, standing.generation), note
        return self._asked[1]

    def tell(self, fitness: object, candidates: Population | None = None) -> None:
        """Report the fitness of the candidates that ``ask`` gave, which ends the generation.

        Args:
            fitness: One number for each candidate. Lower is better.
            candidates: A population of the same size that was scored in their place, or None.
        """
        standing = self._standing
        if self._asked is None or self._asked[0] is not standing:
            raise SettingError(f"{self!r} has no candidates out; call ask() before each tell()")
        _, asked, note = self._asked
        rows, scores = self._judged(fitness, asked if candidates is None else candidates)
        is_sound = scores < np.inf
        winner = scores.argmin()
        best, best_fitness = standing.best_weights, standing.best_fitness
        if scores[winner] < best_fitness:
            best, best_fitness = rows[winner].copy(), float(scores[winner])
        with np.errstate(all="ignore"):
            told = Told(rows, scores, note, best)
            arrays = self._update(standing.arrays, told, self._random(_TELLING))
            median = float(np.median(scores[is_sound])) if is_sound.any() else np.inf
        number, failed = standing.generation + 1, int((~is_sound).sum())
        row = Generation(number, best_fitness, float(scores[winner]), median, failed)
        self._history[standing.generation :] = [row]
        self._standing = Standing(standing.seed, number, best_fitness, best, arrays, self.bounds)
        self._asked = None

    def reevaluate(self, fitness: Callable[[Population], object], times: int = 16) -> None:
        """Choose ``best`` by evaluating again, since under noise the lowest score is partly luck.

        The finalists are the best so far and the method's present members. ``best_fitness`` becomes
        the winner's mean over evaluations that did not choose it. Later generations do not change.

        Args:
            fitness: As for ``minimize``. Each call gets a full population, of a new ``generation``.
            times: How often to call it, at least twice.
        """
        standing, times = self._standing, checks.whole("times", times, 2)
        if not callable(fitness):
            raise checks.refuse("fitness", "a function of a Population", fitness)

        def evaluate(rows: Array, number: int) -> tuple[Array, Array]:
            finalists = self._population_of(rows, standing.generation + number)
            return self._judged(fitness(finalists), finalists)

        with np.errstate(all="ignore"):
            rows = np.vstack([standing.best_weights, self._finalists(standing.arrays)])
        with fitness if isinstance(fitness, Fitness) else contextlib.nullcontext():
            self._standing = standing._replace(chosen=choose(rows[: self._size], evaluate, times))
        if self._asked is not None and self._asked[0] is standing:
            self._asked = self._standing, *self._asked[1:]

    def minimize(
        self,
        fitness: Callable[[Population], object],
        generations: int,
        *,
        target: float | None = None,
        reevaluations: int | None = None,
        callback: Callable[[Self], object] | None = None,
        checkpoint: PathLike | None = None,
        checkpoint_every: int | None = None,
        report_progress: ShowProgress = None,
    ) -> Result:
        """Search for the weights with the lowest fitness, by repeating ``tell(fitness(ask()))``.

        Args:
            fitness: A function from a ``Population`` to one number for each member, such as
                ``Supervised``, ``Episodes`` or ``EachMember``.
            generations: How many more generations to run at most.
            target: It stops once the best fitness is at most this. None never stops it.
            reevaluations: For a noisy fitness, the number of further calls with which
                ``reevaluate`` chooses the best member at the end, and confirms that the target was
                reached. None is 16 for ``Episodes``, and otherwise 0.
            callback: Called with this search after each generation. Returning True stops it.
            checkpoint: A file for ``load``. It is written at the start, at intervals and at the
                end, also after an error or Ctrl-C.
            checkpoint_every: The generations between those writes. None is 10.
            report_progress: Whether to show a progress bar. None shows one in a terminal or a
                notebook.

        Examples:
            >>> search = particles.PGPE(particles.Population(torch.ones(3), 20, seed=0))
            >>> search.minimize(lambda members: (members.weights**2).sum(1), 100).fitness < 0.01
            True
        """
        if not callable(fitness):
            raise checks.refuse("fitness", "a function of a Population", fitness)
        if callback is not None and not callable(callback):
            raise checks.refuse("callback", "a function of the search", callback)
        if checkpoint is None and checkpoint_every is not None:
            raise SettingError("checkpoint_every has no effect without checkpoint; give that too")
        every = checks.whole(
            "checkpoint_every", 10 if checkpoint_every is None else checkpoint_every
        )
        goal = -np.inf if target is None else checks.number("target", target)
        if reevaluations is None:
            reevaluations = fitness.reevaluations if isinstance(fitness, Fitness) else 0
        if checks.whole("reevaluations", reevaluations, 0) == 1:
            raise checks.refuse("reevaluations", "0, or at least 2", reevaluations)
        again = 0

        def has_reached(*, is_last: bool = False) -> bool:
            nonlocal again
            if not reevaluations:
                return self.best_fitness <= goal
            latest = self._history[-1].best if self.generation else np.inf
            is_due = self._standing.best_fitness < np.inf if is_last else latest <= goal
            if is_due and self._standing.chosen is None:
                self.reevaluate(fitness, reevaluations)
                again += reevaluations
            return self._standing.chosen is not None and self.best_fitness <= goal

        first, message = self.generation, "ran all its generations"
        last = first + checks.whole("generations", generations, 0)

        with contextlib.ExitStack() as stack:
            progress = stack.enter_context(Progress(repr(self), last, report_progress))
            if isinstance(fitness, Fitness):
                stack.enter_context(fitness)
            if checkpoint is not None:
                self.save(checkpoint)
                stack.callback(self.save, checkpoint)
            # Candidates that an interrupted fitness has half changed are drawn again.
            stack.callback(setattr, self, "_asked", None)
            while self.generation < last and not has_reached():
                self.tell(fitness(self.ask()))
                progress.update(self.generation, lambda: self.best_fitness)
                if checkpoint is not None and self.generation % every == 0:
                    self.save(checkpoint)
                answer = callback and callback(self)
                if isinstance(answer, bool | np.bool_) and answer:
                    message = "was stopped by its callback"
                    break
            is_reached = has_reached(is_last=True)
        if is_reached:
            message = "reached its target"
        elif self.best_fitness == np.inf:
            message = "found no member with a finite fitness"
        counts = self.generation, (self.generation + again) * self._size
        return Result(self.best, self.best_fitness, *counts, f"{self!r} {message}", self.history)

    def save(self, path: PathLike) -> None:
        """Write the state after the last ``tell`` to the file ``path``, for ``load``."""
        files.write(as_path("path", path), self._described(), self._standing, list(self.history))

    def load(self, path: PathLike) -> Self:
        """Go on exactly from the search in the file ``path``, which had the same settings.

        It takes over the saved state, seed and bounds.
        """
        saved = files.read(as_path("path", path), self._described(), self._standing)
        self._standing, self._history = saved
        return self

    def _random(self, purpose: int) -> Random:
        return stream(self._standing.seed, purpose, self.generation)

    def _choice(self) -> Choice:
        standing = self._standing
        return standing.chosen or Choice(standing.best_weights, standing.best_fitness)

    def _population_of(self, rows: Array, generation: int) -> Population:
        candidates: Population = self._like.with_weights(self._bounded(rows))
        candidates.generation, candidates.bounds = generation, self.bounds
        return candidates

    def _judged(self, fitness: object, candidates: object) -> tuple[Array, Array]:
        """The candidates' rows, and their scores, which are infinite for those that failed."""
        rows = self._told_rows(candidates)
        scores = checks.real_array("fitness", fitness, error=DataError)
        if scores.shape not in ((self._size,), (self._size, 1)):
            raise DataError(
                f"fitness must be one number for each of the {self._size} candidates, "
                f"but it is {checks.shown(scores)}"
            )
        if self.bounds is not None and self.bounds.excludes(rows).any():
            raise DataError(
                f"candidates of {self!r} were moved out of its bounds; before scoring them, set "
                "candidates.weights = search.bounds.clip(candidates.weights.numpy())"
            )
        is_sound = np.isfinite(scores.ravel()) & np.isfinite(rows).all(axis=1)
        return rows, np.where(is_sound, scores.ravel(), np.inf)

    def _told_rows(self, candidates: object) -> Array:
        if not isinstance(candidates, Population) or len(candidates) != self._size:
            raise checks.refuse("candidates", f"a Population of {self._size}", candidates)
        self._like.template.require_like(candidates.template)
        return candidates.weights.numpy().astype(self._like.template.start.dtype, copy=False)

    def _described(self) -> dict[str, Any]:
        kind, template = type(self), self._like.template
        settings = [name for name in dir(kind) if isinstance(getattr(kind, name), Setting)]
        return {
            "method": kind.__name__,
            "size": self._size,
            "weights": list(template.shapes.items()),
            "dtype": template.start.dtype.name,
            **{name: getattr(self, name) for name in settings},
        }


def _brought_within(bounds: Bounds, rows: Array) -> Array:
    """Starting members, reflected at the bounds. Clipping could make them all alike."""
    nearest = bounds.clip(rows)
    with np.errstate(all="ignore"):
        span = bounds.high.astype(float) - bounds.low
        beyond = np.abs(rows - nearest)
        # Members that all lie far outside start at the bound, and not as far inside.
        beyond = (beyond - beyond.min(axis=0)) % (2 * span)
        depth = np.where(span > 0, np.minimum(beyond, 2 * span - beyond), 0)
    return bounds.clip((nearest + np.sign(nearest - rows) * depth).astype(rows.dtype))


def require_variety(method: Method, rows: Array) -> None:
    """Refuse members that are all alike, for a method that moves by their differences."""
    if (rows == rows[0]).all():
        raise SettingError(
            f"the members given to {method!r} are all alike, so it could never move; "
            "give the Population a spread"
        )


def deviation_of(method: Method, rows: Array, sigma: float | None) -> float:
    """The step size to start with: as given, or else how far the members lie apart."""
    if sigma is None:
        require_variety(method, rows)
        sigma = float(np.sqrt(rows.var(axis=0, dtype=float).mean()))
    if not checks.number(f"sigma of {method!r}", sigma, 0):
        raise checks.refuse(f"sigma of {method!r}", "above 0", sigma)
    return float(sigma)


def drift(moves: Array) -> Array:
    """How far the candidates were moved together, as by gradient steps, since they were drawn.

    It is the median, so that a few candidates that were replaced do not drag the others along.
    """
    sound = moves[np.isfinite(moves).all(axis=1)]
    common: Array = np.median(sound, axis=0) if len(sound) else np.zeros_like(moves[0])
    return common
