"""A memory of values, which are retrieved by their keys."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks, ir
from ranvier.component import ContextKey, Scope
from ranvier.component.rows import by_port
from ranvier.functions.errors import FunctionError
from ranvier.functions.memory import matching
from ranvier.functions.memory.associative import AssociativeMemory, duplicate_option, tie_option
from ranvier.functions.memory.entries import for_each_unit, vector
from ranvier.ir import Array, Node, Operand, Shape

__all__ = ["DictionaryMemory"]


class DictionaryMemory(AssociativeMemory):
    """A key-value memory: it retrieves the entry with the nearest key, and stores its variable.

    An entry is a key and a value, or a key alone. It also takes the ``initializer``,
    ``retrieval_prob``, ``storage_prob``, ``distance_function``, ``selection_function``,
    ``max_entries`` and ``seed`` of a ``ContentAddressableMemory``.

    Args:
        rate: Multiplies the key that is stored.
        noise: Is added to that key: numbers, or a distribution such as ``NormalDist()``.
        duplicate_keys: Whether an entry is stored whose key equals one in the memory. With
            ``OVERWRITE`` it replaces the other.
        equidistant_keys_select: Gives a tie to the ``OLDEST``, the ``NEWEST`` or a ``RANDOM``
            entry.
    """

    duplicate_keys = duplicate_option()
    equidistant_keys_select = tie_option()

    _duplicate_option, _tie_option = "duplicate_keys", "equidistant_keys_select"

    def _lay_out(self, widths: Sequence[int], what: str = "the variable") -> None:
        if len(widths) > 2:
            raise FunctionError(
                f"{what} of {self!r} must be a key and a value, not {len(widths)} fields; a "
                "ContentAddressableMemory takes any number"
            )
        super()._lay_out(widths, what)

    def _inner_use(self, name: str) -> list[Shape]:
        return [(2, self._widths[0])] if name == "distance_function" else super()._inner_use(name)

    def _distance(self, cue: Node, entry: Node, scope: Scope) -> Node:
        keys = self._fields(cue)[0], self._fields(entry)[0]
        return matching.distance_between(self.distance_function, *keys, scope)

    def _compared_units(self, scope: Scope) -> Node:
        return ir.constant(np.arange(sum(self._widths)) < self._widths[0])

    def _as_stored(self, entry: Node, scope: Scope) -> Node:
        key, *value = self._fields(entry)

        def for_key(name: str, given: Operand) -> Node:
            widths = [key.size] if ir.as_node(given).size == key.size else self._widths
            return for_each_unit(f"{name} of {self!r}", given, widths)[: key.size]

        rate, noise = scope.parameter(self, "rate"), self._drawn_noise(entry.size, scope)
        return ir.concatenate([key * for_key("rate", rate) + for_key("noise", noise), *value])

    @property
    def key_size(self) -> int | None:
        """The width of a key, once that is known."""
        return self._widths[0] if self._widths else None

    @property
    def val_size(self) -> int | None:
        """The width of a value, once that is known."""
        return sum(self._widths[1:]) if self._widths else None

    @property
    def previous_value(self) -> Array:
        """All keys, and then all values."""
        return self.memory.swapaxes(0, 1)

    def get_memory(self, query_key: ArrayLike, context: ContextKey = None) -> Array:
        """Retrieve a key and its value, whatever ``retrieval_prob`` is, and store nothing.

        Args:
            query_key: The key to match.
            context: The context whose state is used. None is the one most recently used.
        """
        key = vector(f"the key for {self!r}", query_key)
        values = [np.zeros_like(field) for field in self._read_variable(None)[1:]]
        if not self.variable_shapes:
            return by_port([np.zeros_like(key), *values])
        return self._recall([key, *map(np.zeros, self._widths[1:])], context, {})

    def delete_from_memory(
        self, memories: ArrayLike, key_only: bool = True, context: ContextKey = None
    ) -> None:
        """Remove the entries that match some given ones.

        Args:
            memories: One entry, or a list of them.
            key_only: Whether equal keys are enough. With False, the values must be equal too.
            context: The context whose state is used. None is the one most recently used.
        """
        self._delete(memories, [0] if checks.flag("key_only", key_only) else None, context)
