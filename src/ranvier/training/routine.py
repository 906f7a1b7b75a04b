"""Short calls in a loop. What does not depend on the numbers in the data is worked out once."""

from collections.abc import Callable
from enum import Enum
from functools import partial, wraps
from numbers import Number
from types import NoneType
from typing import Any, NamedTuple, TypeVar, cast

from ranvier.component import SETTINGS, Component, Rows
from ranvier.graph.conditions import Condition
from ranvier.ir import Array
from ranvier.keywords import DEFAULT_LEARNING_RATE, EPOCH, RUN
from ranvier.training.call import Call, Effect, Slice
from ranvier.training.forms import Form
from ranvier.training.history import History
from ranvier.training.hooks import NO_HOOKS
from ranvier.training.options import Options
from ranvier.training.plan import Outcome
from ranvier.training.regime import Regime
from ranvier.training.retention import keep_steps
from ranvier.training.runner import Runner

# A longer call has little to gain, and its order would be kept for nothing.
_MOST_TRIALS = 1024

# Arguments that mean what they meant before for as long as they compare equal.
_UNCHANGING = (NoneType, Number, str, Enum, Component, Condition)
_DICT = "a dict of"

Method = TypeVar("Method", bound=Callable[..., Array])


class Routine(NamedTuple):
    """A call that was a single slice of steps, without its data."""

    form: Form
    steps: Slice
    options: Options
    regime: Regime | None
    epochs: int
    terms: tuple[object, ...] | None = None
    """What a call must have for these to be its options. ``repeatable`` fills it in."""


def repeatable(method: Method) -> Method:
    """Let ``run`` or ``learn`` skip all checks of arguments that are those of the call before."""
    is_learning = method.__name__ == "learn"
    data_count = 1 + is_learning

    @wraps(method)
    def call(runner: Runner, /, *args: Any, **given: Any) -> Any:
        options = dict(given)
        inputs = args[0] if args else options.pop("inputs", None)
        targets = None
        if is_learning:
            targets = args[1] if len(args) > 1 else options.pop("targets", None)
        context = options.pop("context", None)
        values = _flattened([*args[data_count:], *options.values()])
        # Types go first: False equals 0 but is another rate, and arrays cannot be compared.
        terms = [*map(type, values)], values, [*options], runner.device, SETTINGS.time
        last, output = runner._routines.get(is_learning), None
        if last is not None and last.terms == terms:
            output = repeat(runner, last, inputs, targets, context)
        if output is not None:
            return output
        runner._routines.pop(is_learning, None)
        output = method(runner, *args, **given)
        made = runner._routines.pop(is_learning, None)
        # One with terms was made by a call within this one, from a callback or a generator.
        if made and made.terms is None and all(isinstance(x, _UNCHANGING) for x in values):
            runner._routines[is_learning] = made._replace(terms=terms)
        return output

    return cast(Method, call)


def _flattened(values: list[Any]) -> list[Any]:
    """Arguments with each dict written out, since it may be edited between calls."""
    flat = []
    for value in values:
        flat += [_DICT, *value, *value.values()] if type(value) is dict else [value]
    return flat


def remember(
    call: Call, inputs: Any, targets: Any, regime: Regime | None = None, epochs: int = 0
) -> None:
    """Keep a call that has ended well, if more data could go through the very same steps."""
    runner, steps, is_learning = call.runner, call.only_slice, regime is not None
    if steps is None or not _is_plain(call.options, steps):
        return
    if regime is not None and not _is_steady(runner, regime):
        return
    form = Form.of(runner.network, inputs, targets, steps.given, is_learning=is_learning)
    if form is not None:
        tables = {route.slot for route in form.routes}
        given = {slot: array for slot, array in steps.given.items() if slot not in tables}
        steps = steps._replace(given=given)
        runner._routines[is_learning] = Routine(form, steps, call.options, regime, epochs)


def repeat(
    runner: Runner, routine: Routine, inputs: Any, targets: Any, context: object
) -> Array | None:
    """Make a call as the one before was made. None, with nothing changed, if it is not alike."""
    form, (plan, given, order), options, regime, epochs, _ = routine
    if (tables := form.read(inputs, targets)) is None:
        return None
    call, given = Call(runner, runner.select(context), options), given | tables
    if regime is not None and call.history.cursor is not None:
        return None
    outcome, effects = plan.execute(call.state, given, order), []
    if regime is not None:
        if not plan.is_sound(outcome):
            return None
        effects = _whole_epochs(call.history, regime, epochs, Slice(plan, given, order), outcome)
    with call:
        call.begin(plan)
        call.commit(plan, outcome, order, effects)
        return call.output()


def _is_plain(options: Options, steps: Slice) -> bool:
    """Whether a call did nothing but execute its steps and keep them."""
    return (
        steps.order.size <= _MOST_TRIALS
        and not (steps.plan.may_overrun or steps.plan.request.short_batch)
        and options.hooks is NO_HOOKS
        and not options.progress
        and not (options.given or options.starts or options.values or options.starts_logs)
    )


def _is_steady(runner: Runner, regime: Regime) -> bool:
    """Whether each call takes the same steps at the same rates, and retains all or none."""
    if regime.shuffles or regime.refreshes or (regime.steps, regime.patience) != (None, None):
        return False
    # No clock ticks when a projection is renamed.
    keys = [*regime.rates, *(key for graph in runner.network.graphs for key in graph.rates)]
    if any(isinstance(key, str) and key != DEFAULT_LEARNING_RATE for key in keys):
        return False
    return {EPOCH, RUN}.isdisjoint(regime.scales.retained)


def _whole_epochs(
    history: History, regime: Regime, epochs: int, steps: Slice, outcome: Outcome
) -> list[Effect]:
    """What goes on record of steps that start and end with an epoch."""
    plan, _, order = steps
    losses, latest = outcome.records[plan.loss], Rows()
    latest.pending.append(losses[-(len(order) // epochs) :].copy())
    changed: dict[str, object] = {"epochs": history.epochs + epochs, "epoch_losses": latest}
    if regime.scales.synch_results_with_torch:
        end = history.result_count + order.size
        changed["last_epoch"] = ((end - order.size // epochs, end),)
    effects = keep_steps(history, regime.scales, steps, outcome)
    return [*effects, partial(vars(history).update, changed)]
