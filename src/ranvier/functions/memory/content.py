"""A memory whose entries have any number of fields, each of which may serve as a cue."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.component import ContextKey, Parameter, Scope, State
from ranvier.component.rows import by_port
from ranvier.functions.errors import FunctionError
from ranvier.functions.memory import matching
from ranvier.functions.memory.associative import AssociativeMemory, duplicate_option, tie_option
from ranvier.functions.memory.entries import for_each_unit, read_entry, widths_of
from ranvier.functions.memory.table import COUNT
from ranvier.functions.objective import Distance
from ranvier.functions.stateful import StateVariable
from ranvier.ir import Array, Node, Operand, Shape

__all__ = ["DISTANCE_FIELD_WEIGHTS", "ContentAddressableMemory"]

DISTANCE_FIELD_WEIGHTS = "distance_field_weights"


class ContentAddressableMemory(AssociativeMemory):
    """A memory that retrieves the entry nearest to its variable, and then stores that variable.

    An entry has a vector for each field. What is stored is ``rate * variable + noise``.

    Args:
        initializer: The entries to start with.
        rate: Multiplies what is stored: one number, or one for each unit or each field.
        noise: Is added to it: such numbers, or a distribution such as ``NormalDist()``.
        retrieval_prob: The probability that an execution retrieves. Otherwise it gives zeros.
        storage_prob: The probability that it stores.
        distance_function: Gives one number for two vectors. None is ``Distance(metric=COSINE)``.
        distance_field_weights: One number, or one for each field. If all are equal, whole entries
            are compared. Otherwise the distance is the mean of each field's weighted distance, over
            those whose weight is not 0 or None.
        selection_function: Turns the distances into a weight for each entry. None picks the
            nearest. If it does not pick one entry, the weighted sum of all is retrieved.
        equidistant_entries_select: Gives a tie to the ``OLDEST``, the ``NEWEST`` or a ``RANDOM``
            entry.
        duplicate_threshold: A variable within this distance of an entry is a duplicate of it.
        duplicate_entries_allowed: Whether a duplicate is stored. With ``OVERWRITE`` it replaces the
            entry that it matches.
        max_entries: The most entries that it holds. Beyond that, the oldest goes.
        seed: Gives it a random stream of its own. With None, its draws follow the composition's
            seed.
    """

    distance_field_weights = Parameter(1.0)
    duplicate_threshold = Parameter(kw.EPSILON)
    duplicate_entries_allowed = duplicate_option()
    equidistant_entries_select = tie_option()

    _duplicate_option, _tie_option = "duplicate_entries_allowed", "equidistant_entries_select"
    _labels: tuple[int, ...] = ()
    """The fields whose weight was given as None, which show no distance."""

    @StateVariable
    def distance(self, shape: Shape, **parameters: Operand) -> float:
        """From the cue of the latest retrieval to what was retrieved."""
        return 0.0

    @StateVariable
    def distances_by_field(self, shape: Shape, **parameters: Operand) -> Array:
        """The same for each field, times its weight."""
        return np.zeros(len(self._widths))

    @StateVariable
    def distances_to_entries(self, shape: Shape, **parameters: Operand) -> Node:
        """From that cue to each entry that there was."""
        return ir.full(ir.Type((self._capacity,)))

    @StateVariable
    def entries_compared(self, shape: Shape, **parameters: Operand) -> float:
        """How many entries there were."""
        return 0.0

    # Declaration

    def assign(self, name: str, value: object, context: ContextKey = None) -> None:
        """Set a parameter. A field's weight may be None."""
        if name != DISTANCE_FIELD_WEIGHTS:
            super().assign(name, value, context)
            return
        weights, labels = self._read_weights(value)
        super().assign(name, weights, context)
        self._labels = labels

    def _read_weights(self, value: Any) -> tuple[Array, tuple[int, ...]]:
        """The weights as numbers, and the fields that were given none."""
        what = f"{DISTANCE_FIELD_WEIGHTS} of {self!r}"
        given = list(value) if np.iterable(value) else [value]
        labels = tuple(i for i, weight in enumerate(given) if weight is None or not np.size(weight))
        weights = [0.0 if i in labels else weight for i, weight in enumerate(given)]
        if any(np.size(weight) != 1 for weight in weights):
            raise FunctionError(f"{what} must be one number for each field, not {value!r}")
        self._require_count(len(weights))
        numbers = np.concatenate([checks.finite_array(what, weight).ravel() for weight in weights])
        return numbers.reshape(()) if numbers.size == 1 else numbers, labels

    def _require_count(self, count: int) -> None:
        if count != 1 and self._widths and count != len(self._widths):
            raise FunctionError(
                f"{DISTANCE_FIELD_WEIGHTS} of {self!r} has {count} numbers, but its entries have "
                f"{len(self._widths)} fields; give one number, or one for each"
            )

    def _check_arguments(self) -> None:
        super()._check_arguments()
        weights = self.declared.get(DISTANCE_FIELD_WEIGHTS, np.ones(1)).ravel()
        if not weights.any():
            checks.warn(f"{self!r} retrieves nothing while all {DISTANCE_FIELD_WEIGHTS} are zero")
        widths = self._widths
        if not widths and self._default_variable is not None:
            widths = widths_of(self._read_variable(None))
        metric = self.distance_function
        if isinstance(metric, Distance) and metric.metric == kw.COSINE:
            by_field = [width for width, weight in zip(widths, weights, strict=False) if weight]
            if 1 in (by_field if np.ptp(weights) else [sum(widths)]):
                checks.warn(
                    f"{self!r} compares single numbers by their cosine, which makes them all "
                    "alike; give it distance_function=Distance(metric=EUCLIDEAN)"
                )

    # Formulas

    def _weights(self, scope: Scope) -> Node:
        """One number for all fields, or one for each."""
        weights = ir.as_node(scope.parameter(self, DISTANCE_FIELD_WEIGHTS)).ravel()
        self._require_count(weights.size)
        return weights

    def _by_field(self, cue: Node, entry: Node, scope: Scope) -> Node:
        pairs = zip(self._fields(cue), self._fields(entry), strict=True)
        found = [matching.distance_between(self.distance_function, a, b, scope) for a, b in pairs]
        weights = self._weights(scope)
        return ir.where(weights != 0, ir.stack(found) * weights, 0.0)

    def _distance(self, cue: Node, entry: Node, scope: Scope) -> Node:
        weights = self._weights(scope)
        whole = matching.distance_between(self.distance_function, cue, entry, scope) * weights[0]
        if weights.size == 1:
            return whole
        counted = ir.maximum(ir.cast(weights != 0, ir.Kind.FLOAT).sum(), 1.0)
        mean = self._by_field(cue, entry, scope).sum() / counted
        return ir.where((weights == weights[0]).all(), whole, mean)

    def _compared_units(self, scope: Scope) -> Node:
        weights = self._weights(scope)
        places = np.arange(len(self._widths)) % weights.size
        return ir.gather(weights, np.repeat(places, self._widths)) != 0

    def _duplicates(self, entry: Node, table: Node, count: Node, scope: Scope) -> Node:
        threshold = self._one_number("duplicate_threshold", scope) + matching.ROUNDING
        is_near = self._distances(entry, table, count, scope) <= threshold
        is_held = count > np.arange(len(table))
        return (is_near & is_held) | self._copies(entry, table, count, scope)

    def _as_stored(self, entry: Node, scope: Scope) -> Node:
        rate = for_each_unit(f"rate of {self!r}", scope.parameter(self, "rate"), self._widths)
        noise = self._drawn_noise(entry.size, scope)
        return entry * rate + for_each_unit(f"noise of {self!r}", noise, self._widths)

    def _record(self, cue: Node, entry: Node, distances: Node, when: Node, scope: Scope) -> None:
        records = {
            "distance": self._distance(cue, entry, scope),
            "distances_by_field": self._by_field(cue, entry, scope),
            "distances_to_entries": distances,
            "entries_compared": scope.state(self, COUNT),
        }
        for name, value in records.items():
            latest = ir.where(when, ir.stop_gradient(value), scope.state(self, name))
            scope.set_state(self, name, latest)

    # Looking and editing

    def observe(self, name: str, state: State) -> Any:
        """A parameter or some state. Distances are shown only for what was compared."""
        value = super().observe(name, state)
        if name == "distances_to_entries" and value is not None:
            return value[: int(self.observe("entries_compared", state))]
        if name == "distances_by_field" and value is not None and self._labels:
            return np.array([None if i in self._labels else x for i, x in enumerate(value)])
        return value

    @property
    def memory_num_fields(self) -> int | None:
        """How many fields an entry has, once that is known."""
        return len(self.variable_shapes) or None

    @property
    def memory_field_shapes(self) -> list[Shape] | None:
        """The shape of each field, once that is known."""
        return list(self.variable_shapes) or None

    def uniform_entry(self, value: float) -> Array:
        """An entry with the number ``value`` in all its units."""
        return by_port([np.full(width, checks.number("value", value)) for width in self._widths])

    def get_memory(
        self, cue: ArrayLike, field_weights: ArrayLike | None = None, context: ContextKey = None
    ) -> Array:
        """Retrieve the entry for a cue, whatever ``retrieval_prob`` is, and store nothing.

        Args:
            cue: A vector for each field.
            field_weights: Take the place of ``distance_field_weights``, unless they are None.
            context: The context whose state is used. None is the one most recently used.
        """
        fields = read_entry(f"the cue of {self!r}", cue)
        if field_weights is None:
            return self._recall(fields, context, {})
        weights, _ = self._read_weights(field_weights)
        return self._recall(fields, context, {DISTANCE_FIELD_WEIGHTS: weights})

    def delete_from_memory(
        self,
        entries: ArrayLike,
        fields: int | Sequence[int] | None = None,
        context: ContextKey = None,
    ) -> None:
        """Remove the entries that equal some given ones.

        Args:
            entries: One entry, or a list of them.
            fields: The index of each field that is compared. None compares all.
            context: The context whose state is used. None is the one most recently used.
        """
        self._delete(entries, None if fields is None else np.ravel(fields).tolist(), context)
