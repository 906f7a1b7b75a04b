"""Short calls in a loop. What does not depend on the numbers in the data is worked out once."""

from functools import partial
from typing import Any, NamedTuple

from ranvier import checks
from ranvier.component import SETTINGS, Rows, Slot
from ranvier.ir import Array
from ranvier.keywords import DEFAULT_LEARNING_RATE, EPOCH, RUN
from ranvier.training.call import Call, Effect, Slice
from ranvier.training.forms import Form
from ranvier.training.hooks import NO_HOOKS
from ranvier.training.options import Options
from ranvier.training.plan import Outcome
from ranvier.training.regime import Regime
from ranvier.training.retention import Keeper
from ranvier.training.runner import Runner

# A longer call has little to gain, and its order would be kept for nothing.
_MOST_TRIALS = 1024

How = Regime | int | None
"""The regime of ``learn``, or the ``num_trials`` of ``run``."""


class Routine(NamedTuple):
    """A call that was a single slice of steps, without its data."""

    terms: tuple[object, ...]
    form: Form
    steps: Slice
    epochs: int


def remember(call: Call, inputs: Any, targets: Any, how: How, epochs: int = 0) -> None:
    """Keep a call that has ended well, if more data could go through the very same steps."""
    runner, steps, is_learning = call.runner, call.only_slice, isinstance(how, Regime)
    if steps is None or not _is_plain(call.options, steps):
        return
    if isinstance(how, Regime) and not _is_steady(runner, how):
        return
    form = Form.of(runner.network, inputs, targets, steps.given, is_learning=is_learning)
    if form is not None:
        given = {slot: array for slot, array in steps.given.items() if slot not in form.routes}
        terms = _terms(runner, call.options, how)
        runner._routines[is_learning] = Routine(terms, form, steps._replace(given=given), epochs)


def repeat(
    runner: Runner, inputs: Any, targets: Any, context: object, options: Options, how: How
) -> Array | None:
    """Make a call as the one before was made. None, with nothing changed, if it is not alike."""
    routines, is_learning = runner._routines, isinstance(how, Regime)
    routine: Routine | None = routines.get(is_learning)
    if routine is None or routine.terms != _terms(runner, options, how):
        return None
    if (tables := routine.form.read(inputs, targets)) is None:
        routines.pop(is_learning, None)  # Or else large data would be read twice in every call.
        return None
    plan, given, order = routine.steps
    call, given = Call(runner, runner.select(context), options), given | tables
    if is_learning and call.history.cursor is not None:
        return None
    outcome, effects = plan.execute(call.state, given, order), []
    if isinstance(how, Regime):
        if not checks.is_finite(outcome.records[plan.loss]) or plan.spoiled(outcome):
            return None
        effects = _whole_epochs(call, routine, how, outcome, given)
    with call:
        call.begin(plan)
        call.commit(plan, outcome, order, effects)
        return call.output()


def _terms(runner: Runner, options: Options, how: How) -> tuple[object, ...]:
    """All that shapes a call, but for its data and the graph."""
    # False equals 0 and True equals 1, but as rates they mean something else.
    kinds = [*map(type, how.rates.values())] if isinstance(how, Regime) and how.rates else None
    return options, how, kinds, runner.device, SETTINGS.time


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
    call: Call, routine: Routine, regime: Regime, outcome: Outcome, given: dict[Slot, Array]
) -> list[Effect]:
    """What goes on record of steps that start and end with an epoch."""
    history, (plan, _, order), epochs = call.history, routine.steps, routine.epochs
    losses, latest = outcome.records[plan.loss], Rows()
    latest.pending.append(losses[-(len(order) // epochs) :].copy())
    changed: dict[str, object] = {"epochs": history.epochs + epochs, "epoch_losses": latest}
    if regime.scales.synch_results_with_torch:
        end = history.result_count + order.size
        changed["last_epoch"] = (end - order.size // epochs, end)
    effects = Keeper(history, regime.scales).effects(plan, outcome, given, order, losses)
    return [*effects, partial(vars(history).update, changed)]
