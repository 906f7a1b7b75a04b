"""Many networks of one shape, as the rows of one tensor."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np
import torch

from ranvier import checks
from ranvier.component import fresh_seed
from ranvier.errors import ArgumentError, NotFoundError
from ranvier.ir import Array
from ranvier.parallel import DaskClient, check_executor, require_memory
from ranvier.particles.arithmetic import Arithmetic, Operator, as_scalar, wrong_operand
from ranvier.particles.bounds import Bounds
from ranvier.particles.errors import SpeciesError
from ranvier.particles.fitness import EachMember, Responses, Supervised
from ranvier.particles.templates import template_of
from ranvier.schedules import Schedule


def as_seed(seed: object) -> int:
    """A seed that was given, or else a fresh one."""
    given = checks.seed("seed", seed)
    return fresh_seed() if given is None else given


def stream(*numbers: int) -> np.random.Generator:
    """The random numbers for one purpose. SFC64 is the quickest of NumPy's generators."""
    return np.random.Generator(np.random.SFC64(numbers))


class Population(Arithmetic):
    """Many variants of one network, whose weights are the rows of one tensor.

    ``+ - * / **`` take a scalar, a population of the same size or one member.

    Args:
        module_or_net: A torch module, a composition, or an array for a fitness that needs no
            network. It is copied, and never changed.
        size: The number of members. Member 0 has the original's weights.
        spread: The standard deviation of the normal noise that the other members add to those.
        seed: Fixes that noise, and by default any search that starts here. None takes a fresh one.
        executor: None for this machine's threads, or a Dask client.

    Examples:
        >>> population = particles.Population(nn.Linear(3, 2), 10, seed=0)
        >>> population.weights.shape, population(torch.ones(5, 3)).shape
        (torch.Size([10, 8]), torch.Size([10, 5, 2]))
    """

    _holds_many = True

    def __init__(
        self,
        module_or_net: object,
        size: int,
        *,
        spread: float = 0.5,
        seed: int | None = None,
        executor: DaskClient = None,
    ) -> None:
        size, spread = checks.whole("size", size), checks.number("spread", spread, 0)
        check_executor(executor)
        self.seed, self.executor = as_seed(seed), executor
        self.generation = 0
        """For the candidates of a search, how many generations came before them."""
        self.bounds: Bounds | None = None
        """For the candidates of a search, its bounds. Gradient steps stay within them."""
        self._states: Any = None
        self.template = template_of(module_or_net)
        start = self.template.start
        what = f"a Population of {size} members with {len(start)} weights each"
        require_memory(what, size * start.nbytes, "lower size")
        self._random = stream(self.seed)
        rows = self._random.standard_normal((size, len(start)), start.dtype)
        rows[0] = 0
        rows *= spread
        rows += start
        self._weights = torch.from_numpy(rows)

    @classmethod
    def of(
        cls, members: Iterable[Any], *, seed: int | None = None, executor: DaskClient = None
    ) -> Self:
        """Make a population of existing networks.

        Args:
            members: Modules, compositions or arrays of one layout. All but their weights comes from
                the first.
            seed: Fixes later draws, and by default any search that starts here. None takes a fresh
                one.
            executor: None for this machine's threads, or a Dask client.
        """
        if not isinstance(members, Iterable):
            raise checks.refuse("members", "a list of modules, compositions or vectors", members)
        members = list(members)
        if not members:
            raise checks.refuse("members", "at least one module, composition or vector", members)
        population = cls(members[0], len(members), spread=0, seed=seed, executor=executor)
        for position, member in enumerate(members):
            population[position] = member
        return population

    @property
    def weights(self) -> torch.Tensor:
        """The (size, parameters) tensor itself, on the CPU. Editing it edits the members."""
        return self._weights

    @weights.setter
    def weights(self, values: object) -> None:
        rows = checks.real_array("weights", values, self.template.start.dtype.name)
        if rows.shape != self._weights.shape:
            raise checks.refuse("weights", f"of shape {tuple(self._weights.shape)}", rows)
        self._weights.numpy()[...] = rows

    def named_weights(self) -> dict[str, torch.Tensor]:
        """A (size, *shape) view of ``weights`` for each parameter or projection."""
        shapes = self.template.shapes
        return {
            name: self._weights[:, columns].view(len(self), *shapes[name])
            for name, columns in self.template.columns().items()
        }

    def with_weights(self, rows: Array | torch.Tensor) -> Self:
        """A population of the same kind, with one member for each of ``rows``, which it shares."""
        array = checks.real_array("weights", rows, self.template.start.dtype.name)
        if array.shape[1:] != self._weights.shape[1:] or not len(array):
            raise checks.refuse("weights", f"rows of {self._weights.shape[1]} numbers", array)
        return self._with(torch.from_numpy(np.require(array, requirements="W")))

    def __repr__(self) -> str:
        size, width = self._weights.shape
        return f"<Population of {size} members like {self.template.title}, {width} weights each>"

    def __len__(self) -> int:
        return len(self._weights)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        """A copy: one member for a position, and a population for a slice, a list or a mask."""
        positions = self._positions(index)
        if not positions.ndim:
            return self.template.member(self._weights.numpy()[positions])
        return self.with_weights(self._weights.numpy()[positions])

    def __setitem__(self, index: Any, value: object) -> None:
        """Write the weights of one member, or of a population, over some rows."""
        positions = self._positions(index)
        self._weights.numpy()[positions] = self._operand(value, positions.size).numpy()

    def __getstate__(self) -> dict[str, Any]:
        # A client belongs to its process.
        return {**vars(self), "executor": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"bounds": None, "_states": None, **state})

    def __copy__(self) -> Self:
        return self.clone()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = self.clone()
        twin._random = copy.deepcopy(self._random, memo)
        return twin

    def clone(self) -> Self:
        """A copy, with the state that ``respond`` has kept."""
        twin = self._with(self._weights.clone())
        twin._states = copy.deepcopy(self._states)
        return twin

    def rand(self, *, seed: int | None = None) -> Self:
        """A population of weights that are uniform on [0, 1).

        Args:
            seed: Fixes the draw. None takes the next draw of the population's own seed.
        """
        return self._drawn(np.random.Generator.random, seed)

    def randn(self, *, seed: int | None = None) -> Self:
        """A population of standard normal weights.

        Args:
            seed: Fixes the draw. None takes the next draw of the population's own seed.
        """
        return self._drawn(np.random.Generator.standard_normal, seed)

    def mean(self) -> Any:
        """The member whose weights are the average."""
        return self.template.member(self._weights.mean(dim=0).numpy())

    def __call__(self, inputs: object) -> torch.Tensor:
        """Every member's output for the same inputs, with the members along a new first axis."""
        return Responses(inputs)(self)

    def respond(self, observations: object, *, keep_state: bool = False) -> torch.Tensor:
        """Each member's output for its own row of the observations, computed in this thread.

        Args:
            observations: The inputs, with the members along the first axis.
            keep_state: Whether each member goes on from its last such call, as a recurrent policy
                must. Otherwise all start from the original's state, and nothing is kept.
        """
        rows = self._weights.numpy()
        if not checks.flag("keep_state", keep_state):
            return torch.from_numpy(self.template.respond(rows, observations))
        outputs, self._states = self.template.advance(rows, observations, self._states)
        return torch.from_numpy(outputs)

    def reset(self, members: Any = None) -> None:
        """Put the state that ``respond`` has kept back to the original's.

        Args:
            members: A mask, such as the flags of the episodes that have ended, or positions. By
                default, all members.
        """
        positions = self._positions(slice(None) if members is None else members, may_be_empty=True)
        if self._states is not None:
            self._states = self.template.restarted(self._states, positions)

    def losses(
        self, inputs: object, targets: object = None, loss: Callable[..., Any] | None = None
    ) -> torch.Tensor:
        """Each member's loss on a data set. For many calls, ``Supervised`` is quicker.

        Args:
            inputs: The data. A composition takes it as ``learn`` does, and a module takes a tensor,
                or a tuple with one for each argument.
            targets: The wanted outputs, in the same form.
            loss: For modules, a function of (output, target) that gives one number. None is the
                mean squared error. A composition has its own loss.
        """
        return Supervised(inputs, targets, loss)(self)

    def learn(
        self,
        inputs: object,
        targets: object = None,
        loss: Callable[..., Any] | None = None,
        *,
        steps: int = 1,
        learning_rate: float | None = None,
        minibatch_size: int | None = None,
        sequences_per_minibatch: int | None = None,
        schedule: str | Schedule | None = None,
        max_grad_norm: float | None = None,
        validation: tuple[object, object] | None = None,
    ) -> torch.Tensor:
        """Train each member on its own by gradient steps, in place, and give the losses afterwards.

        Args:
            inputs: The data. A composition takes it as ``learn`` does, and a module takes a tensor,
                or a tuple with one for each argument.
            targets: The wanted outputs, in the same form.
            loss: For modules, a function of (output, target) that gives one number. None is the
                mean squared error. A composition has its own loss.
            steps: The number of gradient steps.
            learning_rate: The rate of the steps. A module needs one, for plain SGD. A composition
                uses its own optimizer, and with None its own rate.
            minibatch_size: The number of patterns in each step, which are taken in order. None is
                all of them.
            sequences_per_minibatch: For compositions, how many whole sequences each step gets.
            schedule: Factors for the rate, as in ``learn``, such as "cosine". It spans the steps of
                one call.
            max_grad_norm: The length to which each member's gradient is clipped, or None.
            validation: A pair of (inputs, targets) on which the loss is measured after the steps.
                None measures it on the training data.
        """
        return Supervised(
            inputs,
            targets,
            loss,
            gradient_steps=checks.whole("steps", steps),
            learning_rate=learning_rate,
            minibatch_size=minibatch_size,
            sequences_per_minibatch=sequences_per_minibatch,
            schedule=schedule,
            max_grad_norm=max_grad_norm,
            validation=validation,
        )(self)

    def map(self, function: Callable[[Any], Any]) -> torch.Tensor:
        """The number ``function(member)`` for each member, computed on the executor."""
        return EachMember(function)(self)

    def _with(self, weights: torch.Tensor) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _weights=weights, _states=None)
        return twin

    def _drawn(self, draw: Callable[..., Array], seed: int | None) -> Self:
        random = self._random if seed is None else stream(as_seed(seed))
        rows = draw(random, tuple(self._weights.shape), self.template.start.dtype)
        return self._with(torch.from_numpy(rows))

    def _positions(self, index: Any, *, may_be_empty: bool = False) -> Array:
        index = index.cpu().numpy() if isinstance(index, torch.Tensor) else index
        try:
            positions = np.asarray(np.arange(len(self))[index])
        except (IndexError, TypeError, ValueError):
            positions = np.zeros((0, 0))
        if not (positions.size or may_be_empty) or positions.ndim > 1:
            raise NotFoundError(
                f"{checks.shown(index)} selects no members of a population of {len(self)}; "
                "give a position, a slice, a list of positions or a mask"
            )
        return positions

    def _operand(self, other: object, size: int) -> torch.Tensor:
        """The weights of a population or of one member, in a shape that broadcasts over rows."""
        if isinstance(other, Population):
            self.template.require_like(other.template)
            if len(other) not in (1, size):
                raise SpeciesError(
                    f"populations of {size} and {len(other)} members do not combine; "
                    "one of them must have a single member, or both the same number"
                )
            return other._weights.to(self._weights.dtype)
        row = self.template.row_of(other)
        if row is None:
            raise wrong_operand(self, other, "; for other formulas, use its weights tensor")
        return torch.from_numpy(np.require(row, requirements="W"))

    def _result(self, function: Operator, other: object) -> torch.Tensor:
        scalar = as_scalar(other)
        if isinstance(scalar, complex):
            raise ArgumentError(f"the weights of a Population are real, and cannot take {scalar}")
        size = len(other) if isinstance(other, Population) and len(self) == 1 else len(self)
        operand = self._operand(other, size) if scalar is None else scalar
        result: torch.Tensor = function(self._weights, operand)
        return result

    def _combine(self, function: Operator, other: object) -> Self:
        return self._with(self._result(function, other))

    def _combine_in_place(self, function: Operator, other: object) -> Self:
        if isinstance(other, Population):
            self._operand(other, len(self))
        self._weights.copy_(self._result(function, other))
        return self
