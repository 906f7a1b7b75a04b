"""The task: a composition with its data, on which any rule can be trained and scored."""

import copy
import math
import threading
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks
from ranvier.backends import ExecutionMode
from ranvier.caching import cached_property
from ranvier.component import Slot, State, pickles
from ranvier.composition import Composition
from ranvier.composition.arguments import Inputs, Trials
from ranvier.errors import DataError, SettingError
from ranvier.graph.learning import SEED, as_rates
from ranvier.graph.projections import weights_name
from ranvier.ir import Array, Op
from ranvier.ir.fading import unquantized
from ranvier.keywords import DEFAULT_LEARNING_RATE
from ranvier.lowering.loop import PER_STEP, lower
from ranvier.lowering.request import MAX_GRAD_NORM, ORDER, REWARD, Request, rate_slot
from ranvier.parallel import pulse, require_memory
from ranvier.schedules import Schedule, constant
from ranvier.search.bytecode import Bytecode, Capacity
from ranvier.search.network import OpenNetwork
from ranvier.search.seeding import StartingState, reseeded, start_of
from ranvier.training import data, loaders
from ranvier.training.arguments import check_trainable, read_settings
from ranvier.training.checking import read_validation
from ranvier.training.executor import Executor
from ranvier.training.faults import Status
from ranvier.training.frames import compare_columns
from ranvier.training.plan import Plan
from ranvier.training.rates import followers, rate_of
from ranvier.training.requests import request_for
from ranvier.training.resuming import require_check, span_of
from ranvier.training.runtime import runtime_of
from ranvier.training.schedule import factors_for
from ranvier.training.scorer import Checker, has_loss, records_of, score_request
from ranvier.training.sources import read_sources
from ranvier.training.tracker import Tracker
from ranvier.updates import Rule
from ranvier.updates.operations import CURVATURE_SIGNALS, POSITIONS, UNRESERVED

Score = Callable[[dict[str, Array], Array], float]

# Training is looked at after this share of its steps, and then dropped if it is hopeless.
_EARLY_SHARE = 0.25

_MOST_VARIANTS = 8


class Attempt(NamedTuple):
    """How a rule did on a task. Both losses are infinite where training failed or was stopped."""

    early: float = math.inf
    """The mean training loss just before a quarter of the steps."""
    final: float = math.inf
    was_stopped: bool = False


class Task:
    """A copy of a composition, with data and a number of steps, on which rules are scored.

    Every rule starts from the weights and state that the composition had here, and meets the same
    data in the same order with the same noise, so scores repeat. A rule of gradients takes the
    place of the optimizer, and a local rule that of every local rule. Its learning rate, if it has
    one, counts as the ``learning_rate`` of ``learn``.

    Args:
        composition: The network to train. Later changes to it do not reach the task.
        inputs: The training data, in any form of ``learn`` that repeats.
        targets: What the outputs should be.
        steps: How many updates each rule makes.
        minibatch_size: The trials in a step. By default it is the composition's.
        randomize_minibatches: Whether each epoch is shuffled.
        sequence_length: The trials in each sequence, before which state is reset.
        sequence_starts: A flag for each trial that starts a sequence, in place of their length.
        sequences_per_minibatch: So many whole sequences are a step, side by side.
        target_mask: A flag for each trial that has a target.
        rewards: A number for each trial, for rules that ask for ``reward``.
        schedule: What multiplies the learning rate at each step, such as "cosine".
        max_grad_norm: The norm that gradients are clipped to.
        validation: A pair of (inputs, targets) to score. By default the training data is scored.
        check_every: The steps between checks of the validation loss, for the next three.
        patience: Training stops after so many checks without a gain.
        min_delta: How far the loss must fall to count as a gain.
        restore_best: Whether the weights of the best check are scored, and not the last.
        score: In place of the loss, ``score(weights, outputs)`` gives any number to minimise, from
            the learning matrices by name and the outputs on the scored data.
        execution_mode: The mode to train in. By default it is the fastest.
        name: What reports call the task. By default it is the composition's name.
    """

    def __init__(
        self,
        composition: Composition,
        inputs: Inputs,
        targets: Trials = None,
        *,
        steps: int = 200,
        minibatch_size: int | str | None = None,
        randomize_minibatches: bool = False,
        sequence_length: int | None = None,
        sequence_starts: ArrayLike | None = None,
        sequences_per_minibatch: int | None = None,
        target_mask: ArrayLike | None = None,
        rewards: ArrayLike | None = None,
        schedule: str | Schedule | None = None,
        max_grad_norm: float | None = None,
        validation: Inputs = None,
        check_every: int | None = None,
        patience: int | None = None,
        min_delta: float = 0,
        restore_best: bool = False,
        score: Score | None = None,
        execution_mode: ExecutionMode | None = None,
        name: str | None = None,
    ) -> None:
        arguments = locals() | {"retain_torch_losses": None}
        if not isinstance(composition, Composition):
            raise checks.refuse("the first argument of Task", "a composition", composition)
        if name is not None and not isinstance(name, str):
            raise checks.refuse("the name of a Task", "some text", name)
        if score is not None and not callable(score):
            raise checks.refuse("score", "a function of (weights, outputs)", score)
        self.name, self.steps = name or composition.name, checks.count("steps", steps)
        self._score, runtime = score, runtime_of(composition)
        if patience is None and not restore_best:
            if check_every is not None:
                raise SettingError(f"check_every of {self!r} needs patience or restore_best")
            arguments["validation"] = None
        settings = read_settings(runtime, arguments, learns=True)
        state, network = composition.state_in(), runtime.network
        inputs = loaders.fixed(inputs, f"the data of {self!r} must repeat")
        check_trainable(network, settings)
        source, _ = read_sources(runtime, data.packed(inputs, arguments), targets, settings)
        if source.epochs is not None:
            raise DataError(f"{self!r} trains for a number of steps; drop epochs from its inputs")
        self._sampler = sampler = source.sampler(settings, int(state.read(Slot(composition, SEED))))
        require_memory(f"the data order of {self!r}", 8 * self.steps * sampler.batch, "lower steps")
        self._steps = span_of(runtime.history(state), settings, source, sampler).steps
        # A candidate may ask for rewards that the composition's own rules have no use for.
        rewarded = OpenNetwork(composition, ("pre", "learning_rate", "reward"), Capacity())
        request, _ = request_for(rewarded, settings, source.dataset, sampler)
        self._short_batch = request.short_batch
        request = self._fitted(request._replace(records=frozenset(), is_uneven=False))
        scored = source.dataset
        if validation is not None:
            scored = read_validation(network, validation, arguments)
        compare_columns(source.dataset.names, scored.names)
        if score is None and not has_loss(network, scored):
            raise DataError(f"{self!r} has no loss to score; give it targets, or score=")
        parts = (composition, settings, request, source.dataset, scored, start_of(network, state))
        self._net, self._settings, self._request, self._data, self._scored, self._start = (
            copy.deepcopy(parts)
        )
        self._schedule()
        self._renew()

    def _schedule(self) -> None:
        """Work out the factor of each step, and make sure that any checks come within them."""
        # Any candidate may ask for its progress, so there is always a schedule.
        scheduled = self._settings._replace(schedule=self._settings.schedule or constant())
        self._factors = factors_for(scheduled, self.steps)
        require_check(self._tracker(), self.steps)

    def _order(self) -> Array:
        """The patterns of all steps. The sampler keeps them for every attempt."""
        return self._sampler.order(self._steps.start, self.steps)

    def _fitted(self, request: Request) -> Request:
        """A request that has code for a short minibatch only if some step meets one."""
        return request._replace(short_batch=self._short_batch if (self._order() < 0).any() else 0)

    def _renew(self) -> None:
        self._lock = threading.Lock()
        self._plans: dict[tuple[bool, Capacity, Request], Plan] = {}
        self._variants: dict[tuple[int | None, int], Task] = {}

    @property
    def is_scheduled(self) -> bool:
        """Whether a schedule multiplies the learning rate."""
        return self._settings.schedule is not None

    def varied(self, *, seed: int | None = None, steps: int | None = None) -> "Task":
        """The same task with another seed or length. It shares this one's compiled code.

        Args:
            seed: In place of the composition's. It gives another order of the data, other noise and
                other random weights. Weights that were given as numbers, or were learnt, stay.
            steps: In place of the task's own. A schedule stretches over them.
        """
        seed = None if seed is None else checks.seed("seed", seed)
        key = (seed, self.steps if steps is None else checks.count("steps", steps))
        with self._lock:
            if key not in self._variants:
                if len(self._variants) >= _MOST_VARIANTS:
                    del self._variants[next(iter(self._variants))]
                self._variants[key] = self._variant(*key)
            return self._variants[key]

    def _variant(self, seed: int | None, steps: int) -> "Task":
        task = copy.copy(self)
        task._lock, task._plans, task._sampler = self._lock, self._plans, copy.copy(self._sampler)
        require_memory(
            f"the data order of {self!r}", 8 * steps * self._sampler.batch, "lower steps"
        )
        task.steps, task._steps = steps, range(self._steps.start, self._steps.start + steps)
        task._settings = self._settings._replace(steps=steps)
        task._schedule()
        if seed is not None:
            task._start = reseeded(runtime_of(self._net).network, self._start, seed)
            task._sampler.seed = None if self._sampler.seed is None else seed
        task._request = task._fitted(self._request)
        return task

    def _tracker(self) -> Tracker:
        tracker = Tracker(self._settings)
        tracker.factors = self._factors
        tracker.begin(self._steps, self._sampler.epoch_steps)
        return tracker

    def __getstate__(self) -> dict[str, Any]:
        renewed = ("_lock", "_plans", "_variants", "_state", "_scoring")
        return {name: value for name, value in vars(self).items() if name not in renewed}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_sampler" not in state:
            pickles.upgrade(self)
        self._renew()

    def __repr__(self) -> str:
        return f"Task {self.name!r}"

    @cached_property
    def _state(self) -> State:
        """The composition's state as it was, with no trace of any candidate."""
        return StartingState(self._net, self._start)

    @cached_property
    def _scoring(self) -> Plan:
        """The pass over the scored data."""
        network, outputs = runtime_of(self._net).network, bool(self._score)
        return self._score_plan(
            score_request(network, self._scored, self._settings, outputs=outputs)
        )

    def _given(self) -> dict[Slot, Array]:
        """The numbers that every attempt gets, apart from its rule and its rates."""
        limit = np.asarray(self._settings.max_grad_norm or math.inf)
        return self._data.tables | {Slot(self._net, MAX_GRAD_NORM): limit}

    def digest(self) -> int:
        """A checksum of the training program, and of all the numbers that it starts from."""
        network, state = runtime_of(self._net).network, self._state
        given = self._given() | {Slot(self._net, ORDER): self._order()}
        given |= {Slot(self._net, name): np.asarray(0) for name in PER_STEP}
        given |= {rate_slot(p): np.asarray(rate_of(network, p, {})) for p in network.trainers}
        # Stored searches hold checksums of programs that did not round their state.
        lowered = lower(network, self._request._replace(quantizes_activity=False))
        nodes = list(unquantized(lowered.program, self._net.dtype).all_nodes())
        arrays = [given[slot] if slot in given else state.read(slot) for slot in lowered.reads]
        arrays += [*self._scored.tables.values(), *(x.literal for x in nodes if x.op is Op.CONST)]
        # A projection with a rate of its own does not follow a candidate's.
        open_network = OpenNetwork(self._net, ("learning_rate",), Capacity())
        following = set(followers(open_network, {}, DEFAULT_LEARNING_RATE))
        arrays.append(np.array([projection in following for projection in network.trainers]))
        arrays += [self._factors.values] if self._factors and self._settings.schedule else []
        if (settings := self._settings).checks and settings.interval:
            stopping = (settings.patience or 0, settings.min_delta, settings.checks.restores_best)
            arrays.append(np.array([*settings.interval, *stopping], float))
        checksum = zlib.crc32(" ".join(node.op for node in nodes).encode())
        for array in arrays:
            checksum = zlib.crc32(array.tobytes(), checksum)
        return checksum

    @property
    def local_rules(self) -> list[Rule]:
        """The local rules that the composition came with."""
        network = runtime_of(self._net).network
        rules = dict.fromkeys(map(network.rule_of, network.trainers))
        return [rule for rule in rules if rule.is_local]

    def offers(self, is_local: bool) -> tuple[str, ...]:
        """The signals that a rule may read, by whether it ``is_local`` or an optimizer.

        There are none if nothing would learn by such a rule.
        """
        common, network = (
            ("param", "step", "learning_rate", *POSITIONS),
            runtime_of(self._net).network,
        )
        if is_local:
            is_rewarded = self._request.reward or Slot(self._net, REWARD) in self._data.tables
            signals = (*common, "pre", "post", *["reward"] * bool(is_rewarded))
            return signals if self.local_rules else ()
        is_taught = len(self._request.untrained) < len(network.objectives)
        descends = is_taught and any(p.learning_rule is None for p in network.trainers)
        return (*common, "grad", "loss", "prev_loss") if descends else ()

    def check(self, rule: Rule) -> None:
        """Raise a ``SettingError`` if a ``rule`` cannot be trained here."""
        offered = self.offers(rule.is_local)
        if not offered:
            needs = "a projection with a local learning_rule" if rule.is_local else "targets"
            raise SettingError(f"{rule!r} has nothing to train in {self!r}, which lacks {needs}")
        if "reward" in rule.asks and "reward" not in offered:
            raise SettingError(f"{rule!r} asks for a reward; give {self!r} rewards=")
        if second := [name for name in CURVATURE_SIGNALS if name in rule.asks]:
            raise SettingError(f"{rule!r} asks for {second[0]}, which only a torch optimizer gives")

    def attempt(self, rule: Rule, bytecode: Bytecode, bar: float = math.inf) -> Attempt:
        """Train by a rule and score it. This is one step of ``evaluate`` and of ``evolve``.

        Args:
            rule: The rule, which gives the learning rate.
            bytecode: Its instructions for the interpreter.
            bar: Training ends after a quarter of the steps if the loss is then above this.
        """
        wanted = self._settings.checks
        plan = self._compiled(rule.is_local, bytecode.capacity)
        network, rates = plan.network, as_rates("learning_rate", rule.learning_rate)
        assert isinstance(network, OpenNetwork)
        values = {**self._given(), **network.loaded(bytecode)}
        for projection in network.trainers:
            rate = rate_of(network, projection, rates if projection in network.replaced else {})
            values[rate_slot(projection)] = np.asarray(rate)
        executor = Executor(
            plan,
            self._state,
            values,
            [self._sampler],
            self._tracker(),
            exact=bytecode.is_exact,
            checker=wanted and Checker(wanted, self._score_plan),
        )
        pause = math.ceil(_EARLY_SHARE * self.steps)
        if (losses := self._train(executor, None if bar == math.inf else pause)) is None:
            return Attempt()
        early = float(losses[min(pause, len(losses)) // 2 : pause].mean(dtype=float))
        if early > bar:
            return Attempt(early, was_stopped=True)
        if self._train(executor, None) is None:
            return Attempt(early)
        final = self._final(executor)
        return Attempt(early, final if math.isfinite(final) else math.inf)

    def _train(self, executor: Executor, steps: int | None) -> Array | None:
        """The loss of each of some more steps, or None if training diverges."""
        losses, tracker = [np.zeros(0)], executor.tracker
        for taken in executor.slices(steps):
            losses.append(taken.outcome.records[taken.plan.loss])
            pulse(0.0)
        for ending in tracker.endings:
            if ending.fault and ending.status is Status.ENDLESS:
                raise ending.fault.error(self._net, tracker.steps)
        return np.concatenate(losses) if all(end.fault is None for end in tracker.endings) else None

    def _final(self, executor: Executor) -> float:
        """The score after training."""
        state, best, network = executor.state, executor.tracker.best, runtime_of(self._net).network
        values = executor.values | (best.weights(0) if best else {})
        plan = self._scoring
        records = records_of(plan, self._scored, state, values)
        if self._score is None:
            return float(records[plan.loss])
        weights = {
            weights_name(network.path_name(p), slot): (
                values[slot] if slot in values else state.read(slot)
            ).copy()
            for p in network.trainers
            for slot in p.weight_slots
        }
        with np.errstate(all="ignore"):
            given = self._score(weights, records[plan.results])
        found = checks.real_array("the score of a Task", given)
        if found.size != 1:
            raise checks.refuse("the score of a Task", "one number", given)
        return float(found.item())

    def _compiled(self, is_local: bool, capacity: Capacity) -> Plan:
        """The loop that trains on a machine."""
        runtime, mode = runtime_of(self._net), self._settings.mode
        key = (is_local, capacity, self._request)
        with self._lock:
            if key not in self._plans:
                network = OpenNetwork(self._net, (*self.offers(is_local), *UNRESERVED), capacity)
                lowered = network.lowered(self._request)
                self._plans[key] = Plan(network, self._request, mode, runtime.device, lowered)
            return self._plans[key]

    def _score_plan(self, request: Request) -> Plan:
        with self._lock:
            return runtime_of(self._net).plan(request, self._settings.mode)
