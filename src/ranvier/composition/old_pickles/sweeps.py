"""The results of an old sweep, as today's members and table."""

from typing import Any

import numpy as np

from ranvier.composition.old_pickles.contexts import renamed, upgrade_state
from ranvier.parallel import table
from ranvier.parallel.members import Members
from ranvier.training.history import Fingerprint
from ranvier.training.resuming import Span
from ranvier.training.runtime import runtime_of
from ranvier.training.settings import Interval, Settings

_SAME = ("net", "state", "grid", "epoch_steps", "within", "epochs", "keeps_steps", "mode")


def members_of(recipe: Any) -> Members:
    """What the members have in common. The data, from which ``Members`` works it out, is gone."""
    members, runtime, options = Members.__new__(Members), runtime_of(recipe.net), recipe.options
    vars(members).update({name: getattr(recipe, name) for name in _SAME})
    upgrade_state(runtime.network, recipe.state)
    members.settings = Settings(
        options.mode, starts=options.starts, learns=True, interval=Interval()
    )._replace(**recipe.regime._asdict())
    resumed = runtime.history(recipe.state).unfinished[0] if recipe.within else None
    data = resumed and resumed.data
    members.span = Span(recipe.span, data or Fingerprint(recipe.signature, recipe.digest), resumed)
    members.steps, members.waiting, members.factors = len(recipe.span), None, None
    members.writes = tuple(renamed(runtime.network, recipe.writes).values())
    members.marks = members.tracker(1, 1).marks(members.steps)
    return members


def table_of(members: Members, recipe: Any, ledger: Any) -> table.Table:
    """The ledger's arrays, and the latest epoch and the mean loss, which it did not hold."""
    length, within, earlier = members.epoch_steps, members.within, members.span.earlier
    earlier = np.empty(0, ledger.losses.dtype) if earlier is None else earlier[:, 0, 0]
    latest = np.full((len(ledger.steps), length, 1), np.nan, ledger.losses.dtype)
    means = np.full(len(ledger.steps), np.nan)
    for member in np.flatnonzero(ledger.steps):
        steps, losses = ledger.steps[member], ledger.losses[member]
        epochs, step = divmod(within + steps, length)
        if members.keeps_steps:
            losses = np.concatenate([earlier, losses[:steps]])[-(step or length) :]
        latest[member, : step or length, 0] = losses[: step or length]
        total = ledger.means[member, :epochs].sum() * length + losses[:step].sum()
        means[member] = (total - earlier.sum()) / steps
    slots = renamed(runtime_of(members.net).network, recipe.writes)
    written = zip(recipe.writes, ledger.writes, strict=True)
    arrays: table.Table = {
        table.STATUS: ledger.status,
        table.STEPS: ledger.steps,
        table.LOSSES: ledger.losses if members.keeps_steps else ledger.losses[:, :0],
        table.MEANS: ledger.means,
        table.FINAL: ledger.finals,
        table.LATEST: latest,
        table.MEAN: means,
        **{slots[slot]: rows for slot, rows in written if slot in slots},
    }
    for array in arrays.values():
        array.flags.writeable = False
    return arrays
