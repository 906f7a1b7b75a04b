"""Bring the description of an older checkpoint up to the present format version, in place."""

from collections import defaultdict
from collections.abc import Iterator

from ranvier.graph.learning import Learner
from ranvier.graph.weights import STEP, kept_by
from ranvier.ir import Array
from ranvier.keywords import MATRIX
from ranvier.storage.records import Reader, Record
from ranvier.training.runtime import runtime_of
from ranvier.updates import as_rule


def upgrade(version: int, content: Record, arrays: dict[str, Array]) -> None:
    """Apply each step from a version on."""
    for step in _STEPS[version - 1 :]:
        step(content, arrays)


def keep_draws(root: Learner) -> None:
    """Store the random starts of each context that has run, which version 1 drew on every use."""
    # An outer network goes first, as it would otherwise take over the draws of a nested one.
    for runtime in map(runtime_of, runtime_of(root).network.graphs):
        for state in runtime.all_states():
            if any(
                state.histories[g].calls for g in runtime.network.graphs if g in state.histories
            ):
                runtime.keep_starts(state)


def _to_version_2(content: Record, arrays: dict[str, Array]) -> None:
    """Projections get biases, state gets its rule, and each data set its own unfinished epoch."""
    for projection in content["projections"]:
        projection["bias"] = None
    for composition in content["compositions"]:
        for context in composition["contexts"]:
            _assign_to_rules(content, context)
            for history in context["histories"]:
                _split_cursor(history, arrays)


def _assign_to_rules(content: Record, context: Record) -> None:
    """Version 1 kept an optimizer's state under its bare names, whichever rule had written it.

    It goes to a rule that finds all of its names there: first to the one that has most, since an
    Adam's ``m`` and ``v`` are not an SGD's ``m``, and among equals to the outermost.
    """
    held: dict[int, dict[str, str]] = defaultdict(dict)
    values, context["values"], context["optimizers"] = context["values"], [], []
    for (owner, name, item), array in values:
        if name == "updates" and item < 0:
            held[owner][STEP] = array
        elif name.startswith("optimizer "):
            held[owner][name.removeprefix("optimizer ")] = array
        else:
            context["values"].append([[owner, name, item], array])
    for projection in (p for p in content["projections"] if p["id"] in held):
        left = held[projection["id"]]
        rules = [
            (holder, kept_by(as_rule("a rule", Reader({}).value(spec))))
            for holder, spec in _rules_of(content, projection)
        ]
        for holder, names in sorted(rules, key=lambda pair: -len(pair[1])):
            if names and left.keys() >= set(names):
                state = {name: left.pop(name) for name in names}
                weights = [projection["id"], MATRIX, 0]
                context["optimizers"].append(
                    {"weights": weights, "rule_of": holder, "state": state}
                )


def _rules_of(content: Record, projection: Record) -> Iterator[tuple[int, object]]:
    """A projection's own rule, or else those of the compositions around it, from the outermost."""
    if (own := projection["settings"].get("learning_rule")) is not None:
        yield projection["id"], own
        return
    around, member = [], projection["id"]
    for composition in content["compositions"]:  # Each comes after those nested in it.
        if any(e["id"] == member for e in composition["nodes"] + composition["projections"]):
            member = composition["id"]
            around.append((member, composition["learning"]["optimizer"]))
    yield from reversed(around)


def _split_cursor(history: Record, arrays: dict[str, Array]) -> None:
    cursor, name = history.pop("cursor"), history.pop("epoch_losses")
    history |= {"latest": None, "unfinished": [], "waiting": None, "schedule": [0, 0], "curves": []}
    if name is None:
        return
    arrays[name] = arrays[name].reshape(-1, 1)
    epoch = {"number": history["epochs"], "results": history["last_epoch"], "data": None}
    history["latest"] = epoch | {"losses": name}
    if cursor is not None:
        arrays[copy := f"{name} unfinished"] = arrays[name][: cursor["step"]].copy()
        data = {"signature": cursor["pace"], "digest": cursor["digest"]}
        history["unfinished"] = [epoch | {"losses": copy, "data": data}]


_STEPS = (_to_version_2,)
