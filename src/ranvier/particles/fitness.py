"""Fitness functions that spread a population over threads or a cluster."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch

from ranvier import checks
from ranvier.component import pickles
from ranvier.errors import DataError, SettingError
from ranvier.ir import Array
from ranvier.parallel import DaskClient, Workers, pulse, require_memory
from ranvier.particles.bounds import Bounds
from ranvier.particles.templates.base import Descent, Job, Template
from ranvier.schedules import Schedule, as_schedule
from ranvier.training.arguments import as_norm


class Members(Protocol):
    """A population, as a fitness function sees it."""

    template: Template
    executor: DaskClient
    generation: int
    bounds: Bounds | None

    @property
    def weights(self) -> torch.Tensor:
        """A row for each member."""

    def __len__(self) -> int: ...


class Fitness:
    """A function from a population to one number for each member. Lower is better.

    Within a ``with`` block, which ``minimize`` opens by itself, the workers keep their data and
    compiled code from call to call.
    """

    reevaluations = 0
    """How often ``minimize`` evaluates its finalists again, unless it is told."""

    def __init__(self) -> None:
        self._prepared: tuple[Template, int, Any] | None = None
        self._workers: dict[tuple[int, int], Workers[Any]] = {}
        self._stack, self._depth = ExitStack(), 0

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_crews" in state:
            pickles.upgrade(self)

    def __enter__(self) -> Self:
        self._depth += 1
        return self

    def __exit__(self, *exception: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._workers.clear()
            self._stack.close()

    def _prepare(self, population: Members) -> Any:
        """What all workers hold."""
        raise NotImplementedError

    def _spread(self, population: Members, task: Callable[[Any, Array], Any]) -> list[Any]:
        """The results of ``task(prepared, rows)`` for runs of members, in order."""
        with self._workers_for(population) as (workers, prepared):
            rows = population.weights.numpy()
            shares = workers.shares(len(rows), getattr(prepared, "block", 1))
            return workers.map(task, [rows[share] for share in shares])

    @contextmanager
    def _workers_for(self, population: Members) -> Iterator[tuple[Workers[Any], Any]]:
        wanted = (population.template, len(population))
        if self._prepared is None or self._prepared[:2] != wanted:
            self._prepared = (*wanted, self._prepare(population))
            self._workers.clear()
            self._stack.close()
        prepared = self._prepared[2]
        with self:
            key = (id(prepared), id(population.executor))
            if key not in self._workers:
                self._workers[key] = self._stack.enter_context(
                    Workers(prepared, population.executor)
                )
            yield self._workers[key], prepared


class Responses(Fitness):
    """The members' outputs for some inputs."""

    def __init__(self, inputs: object) -> None:
        super().__init__()
        self._inputs = inputs

    def __call__(self, population: Members) -> torch.Tensor:
        """(members, patterns, outputs)."""
        return torch.from_numpy(np.concatenate(self._spread(population, _outputs)))

    def _prepare(self, population: Members) -> Job:
        template, size = population.template, len(population)
        job = template.job(self._inputs, None, None, size)
        # Twice, because the parts are joined at the end.
        needed = 2 * size * job.outputs(template.start[None]).nbytes
        require_memory(f"the output of {size} members", needed, "use fewer patterns at a time")
        return job


class _Jobs(NamedTuple):
    training: Job
    scoring: Job
    block: int


class Supervised(Fitness):
    """A fitness for supervised learning: each member's loss on a data set.

    Args:
        inputs: The data. A composition takes it as ``learn`` does, and a module takes a tensor, or
            a tuple with one for each argument.
        targets: The wanted outputs, in the same form.
        loss: For modules, a function of (output, target) that gives one number. None is the mean
            squared error. A composition has its own loss.
        gradient_steps: How many gradient steps each member takes before it is scored. They change
            it in place. The arguments below need at least one.
        learning_rate: The rate of the steps. A module needs one, for plain SGD. A composition uses
            its own optimizer, and with None its own rate.
        minibatch_size: The number of patterns in each step, which are taken in order. None is all
            of them.
        sequences_per_minibatch: For compositions, how many whole sequences each step gets.
        schedule: Factors for the rate, as in ``learn``, such as "cosine". It spans the steps of one
            call.
        max_grad_norm: The length to which each member's gradient is clipped, or None.
        validation: A pair of (inputs, targets) on which the loss is measured after the steps. None
            measures it on the training data.
    """

    def __init__(
        self,
        inputs: object,
        targets: object = None,
        loss: Callable[..., torch.Tensor] | None = None,
        *,
        gradient_steps: int = 0,
        learning_rate: float | None = None,
        minibatch_size: int | None = None,
        sequences_per_minibatch: int | None = None,
        schedule: str | Schedule | None = None,
        max_grad_norm: float | None = None,
        validation: tuple[object, object] | None = None,
    ) -> None:
        super().__init__()
        if not (validation is None or (isinstance(validation, tuple) and len(validation) == 2)):
            raise checks.refuse("validation", "a pair of (inputs, targets)", validation)
        self._data, self._validation, self._loss = (inputs, targets), validation, loss
        self._descent = Descent(
            checks.whole("gradient_steps", gradient_steps, 0),
            None if learning_rate is None else checks.number("learning_rate", learning_rate, 0),
            None if minibatch_size is None else checks.whole("minibatch_size", minibatch_size),
            schedule=None if schedule is None else as_schedule("schedule", schedule),
            max_grad_norm=as_norm(max_grad_norm),
            sequences_per_minibatch=sequences_per_minibatch,
        )
        for name, value in {**self._descent._asdict(), "validation": validation}.items():
            if not gradient_steps and name not in ("steps", "start") and value is not None:
                raise SettingError(f"{name} has no effect without gradient_steps; give those too")

    def __call__(self, population: Members) -> torch.Tensor:
        """Each member's loss over all the patterns."""
        # Each generation takes up the minibatches where the one before left off.
        start = population.generation * self._descent.steps
        descent = self._descent._replace(start=start, bounds=population.bounds)
        task = functools.partial(_losses, descent=descent, generation=population.generation)
        parts = self._spread(population, task)
        losses, weights = zip(*parts, strict=True)
        if self._descent.steps:
            np.concatenate(weights, out=population.weights.numpy())
        return torch.from_numpy(np.concatenate(losses))

    def _prepare(self, population: Members) -> _Jobs:
        template, size = population.template, len(population)
        job = template.job(*self._data, self._loss, size)
        held_out = self._validation and template.job(*self._validation, self._loss, size)
        return _Jobs(job, held_out or job, job.block)


class EachMember(Fitness):
    """A fitness that calls ``function(member)`` for each member, on the population's executor.

    The member is a module, a composition or a tensor of its own, and the result is one number.
    """

    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__()
        if not callable(function):
            raise checks.refuse("the argument of EachMember", "a function of a member", function)
        self._function = function

    def __call__(self, population: Members) -> torch.Tensor:
        """The function's number for each member."""
        return torch.from_numpy(np.concatenate(self._spread(population, _scores)))

    def _prepare(self, population: Members) -> tuple[Template, Callable[[Any], Any]]:
        return population.template, self._function


def _outputs(job: Job, rows: Array) -> Array:
    return job.outputs(rows)


def _losses(
    jobs: _Jobs, rows: Array, descent: Descent, generation: int
) -> tuple[Array, Array | None]:
    if not descent.steps:
        return jobs.scoring.losses(rows, generation), None
    rows = jobs.training.descend(rows, descent)
    return jobs.scoring.losses(rows, generation), rows


def _scores(shared: tuple[Template, Callable[[Any], Any]], rows: Array) -> Array:
    template, function = shared
    scores = np.empty(len(rows))
    for position, row in enumerate(rows):
        pulse(position / len(rows))
        score = function(template.member(row.copy()))
        array = checks.real_array("a member's fitness", score, error=DataError)
        if array.size != 1:
            raise DataError(f"a member's fitness must be one number, but is {checks.shown(array)}")
        scores[position] = array.item()
    return scores
