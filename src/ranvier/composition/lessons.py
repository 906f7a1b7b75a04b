"""Training sets for nested compositions, given as the inputs of the composition around them."""

from collections.abc import Callable, Mapping
from typing import Any

from ranvier.errors import DataError
from ranvier.ir import Array
from ranvier.training import data, learning, running
from ranvier.training.columns import SEQUENCE_LENGTH, SEQUENCE_STARTS
from ranvier.training.hooks import NO_HOOKS
from ranvier.training.options import Options
from ranvier.training.regime import Regime
from ranvier.training.runner import Runner


def has_lessons(inputs: object) -> bool:
    """Whether some inputs are a dict in which a nested composition has its own training set."""
    return isinstance(inputs, dict) and any(map(data.is_packed, inputs.values()))


def teach(
    outer: Runner,
    inputs: Mapping[object, Any],
    beside: Mapping[str, object],
    context: object,
    options: Options,
    regime_of: Callable[[Any], Regime],
) -> Array:
    """Train each nested composition on its set, and then run the outer one on all the inputs."""
    lessons, plain, sequences = {}, {}, {}
    for key, given in inputs.items():
        if not data.is_packed(given):
            plain[key] = given
            continue
        nested = data.member_for(outer.network, key)
        if not isinstance(nested, Runner) or nested is outer or not outer.holds(nested):
            raise DataError(
                f"a training set is for a composition nested in {outer!r}, which {nested!r} is not"
            )
        lesson = lessons[nested] = data.packed(given, beside)
        plain[nested] = lesson["inputs"]
        dataset = data.parse(nested.network, lesson, is_learning=True)
        if (starts := dataset.starts) is not None:
            sequences[starts.tobytes()] = starts
    if len(sequences) > 1:
        raise DataError(
            f"the training sets in {outer!r} run together afterwards, so they need the same "
            f"{SEQUENCE_LENGTH} or {SEQUENCE_STARTS}; train each composition in a call of its own"
        )
    closing = data.packed(plain, {SEQUENCE_STARTS: next(iter(sequences.values()), None)})
    data.parse(outer.network, closing)
    regimes, state = [*map(regime_of, lessons)], outer.select(context)
    for (nested, lesson), regime in zip(lessons.items(), regimes, strict=True):
        learning.learn(nested, lesson, None, state, options, regime)
    return running.run(outer, closing, None, state, options._replace(hooks=NO_HOOKS))
