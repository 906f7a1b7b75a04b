"""Whole episodes of an ensemble's members in an environment, each in a vector lane."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ranvier import ir
from ranvier.backends import Executable, ExecutionMode, compile_program, optimize
from ranvier.component import Scope
from ranvier.errors import DataError, ModeError
from ranvier.ir import ANY, Array, Kind, Node, Program, Type
from ranvier.ir.lanes import across_lanes
from ranvier.ir.ops import CALLS
from ranvier.memory import require_memory
from ranvier.parallel.ensemble import Ensemble
from ranvier.parallel.environment import Dynamics
from ranvier.parallel.local import Local
from ranvier.parallel.threads import pulse

# Several vectors of lanes hide the latency of a step, if all their weights stay in the cache.
_FEW_LANES_BYTES, _MANY_LANES_BYTES, _MOST_WEIGHTS_FOR_MANY = 64, 256, 512

# A call takes so many episodes for each lane. Few sizes, so that few programs are compiled.
_TURNS = (2, 8, 64)

# In weights times steps. Python sees Ctrl-C only between calls.
_MOST_WORK_OF_A_CALL = 1 << 30

# A vector of state up to this long is carried as single numbers, whose formulas share loops.
_LONGEST_SPLIT = 16

_FIRST_REPLAYED_STEPS = 1024
_COUNT = Type((), Kind.INT)


class Episode(NamedTuple):
    """The record of one episode, with a row for each step.

    Attributes:
        states: The state before each step and after the last, in the form that ``reset`` returns.
        observations: The policy's inputs, as (steps, inputs).
        actions: The policy's outputs, as (steps, outputs).
        rewards: The reward of each step.
        terminated: Whether the environment ended the episode, and not the limit on steps.
    """

    states: Any
    observations: Array
    actions: Array
    rewards: Array
    terminated: bool


class _Compiled(NamedTuple):
    run: Executable
    shared: list[Array]
    """The last inputs, which never change."""
    in_lanes: tuple[bool, ...]
    """Which outputs have a last axis over episodes."""


class Rollouts:
    """Plays episodes for any rows of weights. An episode's number selects all its random draws."""

    def __init__(self, ensemble: Ensemble, dynamics: Dynamics, max_steps: int) -> None:
        self._ensemble, self._max_steps, policy = ensemble, max_steps, ensemble.policy
        self._step = dynamics.step(policy.outputs)
        self._reset, self._observe, self._types = dynamics.reset, dynamics.observe(), dynamics.types
        if (seen := self._observe.outputs[0].size) != policy.inputs:
            raise DataError(
                f"an observation of {dynamics.title} has {seen} numbers, but {ensemble.net!r} "
                f"takes {policy.inputs}; change its inputs, or the method observe"
            )
        is_small = ensemble.size <= _MOST_WEIGHTS_FOR_MANY
        lanes_bytes = _MANY_LANES_BYTES if is_small else _FEW_LANES_BYTES
        self.lanes = lanes_bytes // np.dtype(ensemble.dtype).itemsize
        """How many episodes run at once. Only the network decides, so no split changes a bit."""
        self._programs: Local[_Compiled] = Local(len(_TURNS) + 1)

    def returns(self, rows: Array, seed: int, numbers: Array) -> tuple[Array, Array]:
        """The sum of rewards and the count of steps, each as (members, episodes)."""
        count = len(rows) * len(numbers)
        require_memory(f"the returns of {count} episodes", 16 * count, "play fewer at a time")
        totals, steps, start = np.empty(count, rows.dtype), np.empty(count, int), 0
        while start < count:
            pulse(start / count)
            width = self._width_for(count - start)
            run, shared, _ = self._compiled(width)
            runs, end = start + np.arange(width), min(count, start + width)
            members, episodes = np.divmod(np.minimum(runs, count - 1), len(numbers))
            found = run(rows[members], numbers[episodes], runs < count, np.asarray(seed), *shared)
            totals[start:end], steps[start:end] = (x[: end - start] for x in found)
            start = end
        return totals.reshape(len(rows), -1), steps.reshape(len(rows), -1)

    def replay(self, row: Array, seed: int, number: int) -> Episode:
        """One episode, whose ``states`` are a list of the state's parts."""
        (run, shared, in_lanes), length = self._compiled(None), _FIRST_REPLAYED_STEPS
        while True:
            length = min(length, self._max_steps)
            given = np.stack([row, row]), np.full(2, number), np.ones(2, bool), np.asarray(seed)
            records = run(*given, *shared, np.arange(length + 1))
            records = [x[..., 0] if has else x for x, has in zip(records, in_lanes, strict=True)]
            goes_on, observations, actions, rewards, *states = records
            if (is_over := not goes_on[:length].all()) or length == self._max_steps:
                break
            length *= 8
        steps = int(goes_on.argmin()) + 1 if is_over else length
        states = [part[: steps + 1] for part in states]
        return Episode(states, observations[:steps], actions[:steps], rewards[:steps], is_over)

    def _width_for(self, count: int) -> int:
        widths, work = [self.lanes * n for n in _TURNS], self._ensemble.size * self._max_steps
        fitting = [width for width in widths if width * work <= _MOST_WORK_OF_A_CALL] or widths[:1]
        return next((width for width in fitting if width >= count), fitting[-1])

    def _compiled(self, width: int | None) -> _Compiled:
        return self._programs.get(lambda: self._compile(width), width)

    def _compile(self, width: int | None) -> _Compiled:
        """The program for so many episodes, or else for a replay."""
        ensemble, scope = self._ensemble, Scope()
        types = Type((ensemble.size,)), _COUNT, Type((), Kind.BOOL)
        row, number, is_wanted = own = [*map(ir.placeholder, types)]
        seed, times = ir.placeholder(_COUNT), ir.placeholder(Type((ANY,), Kind.INT))
        outputs = self._episode(
            scope, row, number, is_wanted, seed, times if width is None else None
        )
        inputs = [*own, seed, *scope.inputs.values(), *([times] if width is None else [])]
        single = optimize(Program(inputs, outputs))
        if any(node.op in CALLS for node in single.all_nodes()):
            raise ModeError(
                f"{ensemble.net!r} calls Python or torch code, so its episodes cannot run as "
                "native code; play them with respond(observations, keep_state=True)"
            )
        # A replay is in lanes too, where sums are taken in the same order.
        varies, count = [at < len(own) for at in range(len(inputs))], width or 2
        wide = across_lanes(single, varies, count, at_once=self.lanes)
        # The queue takes each episode's weights as a row, so this transposition cancels its own.
        rows, others = ir.placeholder(Type((count, ensemble.size))), wide.program.inputs[1:]
        program = Program([rows, *others], wide.program(rows.T, *others))
        shared = [np.broadcast_to(ensemble.state.read(s), x.shape) for s, x in scope.inputs.items()]
        run = compile_program(program, ExecutionMode.LLVMRun, ensemble.dtype)
        return _Compiled(run, shared, wide.outputs)

    def _episode(
        self, scope: Scope, row: Node, number: Node, is_wanted: Node, seed: Node, times: Node | None
    ) -> list[Node]:
        """One episode's return and steps or, given the times of some steps, all that they did."""
        policy, weights = self._ensemble.policy, self._ensemble.matrices(row)
        key, kept = ir.random.fold(seed, number), len(policy.carried)
        memory = [
            scope.read(slot) + number * self._max_steps
            if slot == policy.counter
            else scope.read(slot)
            for slot in policy.carried
        ]
        first = zip(self._reset(ir.random.fold(key, -1)), self._types, strict=True)
        start = [*memory, *_split([ir.cast(part, of.kind) for part, of in first])]

        def advance(carries: Sequence[Node], time: Node) -> tuple[list[Node], list[Node]]:
            state = _joined(carries[kept:], self._types)
            (observation,) = self._observe(*state)
            action, memory, has_failed = policy(scope, weights, observation, carries[:kept])
            reward, is_done, *following = self._step(ir.random.fold(key, time), action, *state)
            reward, goes_on = ir.where(has_failed, np.nan, reward), ~(is_done | has_failed)
            return [*memory, *_split(following)], [goes_on, observation, action, reward, *state]

        def trip(carries: list[Node]) -> tuple[Node, list[Node]]:
            total, time, *rest = carries
            following, (goes_on, _, _, reward, *_) = advance(rest, time)
            return goes_on, [total + reward, time + 1, *following]

        if times is not None:
            return ir.scan(lambda carries, rows: advance(carries, *rows), start, [times])[1]
        carries = [ir.constant(0.0), ir.constant(0), *start]
        return ir.while_loop(trip, is_wanted, carries, limit=self._max_steps)[1][:2]


def _is_split(of: Type) -> bool:
    return math.prod(of.shape) <= _LONGEST_SPLIT


def _split(state: Sequence[Node]) -> list[Node]:
    return [x for part in state for x in (part.ravel() if _is_split(part.type) else [part])]


def _joined(carries: Sequence[Node], types: Sequence[Type]) -> list[Node]:
    waiting = iter(carries)
    return [
        ir.stack([next(waiting) for _ in range(math.prod(of.shape))]).reshape(of.shape)
        if _is_split(of)
        else next(waiting)
        for of in types
    ]
