"""The mechanism that stores its input, and retrieves the earlier one that is most like it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from numpy.typing import ArrayLike

from ranvier import checks
from ranvier import keywords as kw
from ranvier.compatibility import ported
from ranvier.component import ContextKey
from ranvier.errors import ArgumentError, ComponentError, SettingError
from ranvier.functions.base import FunctionLike
from ranvier.functions.custom import as_function
from ranvier.functions.memory.associative import AssociativeMemory
from ranvier.functions.memory.content import ContentAddressableMemory
from ranvier.functions.memory.dictionary import DictionaryMemory
from ranvier.functions.memory.entries import read_entries, widths_of
from ranvier.graph import layout
from ranvier.graph.conditions import Condition
from ranvier.graph.mechanisms import ProcessingMechanism
from ranvier.graph.port_base import PortsLike
from ranvier.ir import Array

__all__ = ["EpisodicMemoryMechanism", "EpisodicMemoryMechanismError"]

EpisodicMemoryMechanismError = ComponentError

_DEFAULT_WIDTHS = [2]


class EpisodicMemoryMechanism(ProcessingMechanism):
    """A memory that retrieves the stored entry most like its input, and then stores the input.

    It has an input port and an output port for each field of its entries: ``FIELD_0_INPUT`` and
    ``RETRIEVED_FIELD_0`` and so on. An input port that you name gives "RETRIEVED_" and its name.
    With a ``DictionaryMemory`` they are ``KEY_INPUT``, ``VALUE_INPUT``, ``KEY_OUTPUT`` and
    ``VALUE_OUTPUT``. Its other arguments are those of any mechanism.

    Args:
        input_shapes: The width of each field. By default the entries tell them, or else there is
            one field of two units.
        memory: The entries that it starts with, unless the function has an ``initializer``.
        function: A ``ContentAddressableMemory``, which is the default, or a ``DictionaryMemory``.
        content_size: The width of a key, in place of ``input_shapes``.
        assoc_size: The width of a value, which adds a field after the key.
    """

    @ported
    def __init__(
        self,
        default_variable: ArrayLike | None = None,
        input_shapes: int | Sequence[int] | None = None,
        memory: object = None,
        function: FunctionLike = None,
        name: str | None = None,
        *,
        input_ports: PortsLike = None,
        output_ports: PortsLike = None,
        content_size: int | None = None,
        assoc_size: int | None = None,
        reset_stateful_function_when: Condition | None = None,
    ) -> None:
        what = type(self).__name__ if name is None else f"{type(self).__name__} {name!r}"
        store = as_function(f"function of {what}", function or ContentAddressableMemory)
        if not isinstance(store, AssociativeMemory):
            wanted = "a ContentAddressableMemory or a DictionaryMemory"
            raise checks.refuse(f"function of {what}", wanted, function)
        store = store if store.parent is None else store._copy()
        shapes = _shapes(what, input_shapes, content_size, assoc_size)
        if memory is not None and store.initializer is not None:
            checks.warn(f"memory of {what} is not used, since its function has an initializer")
        entries = store.initializer or read_entries(f"memory of {what}", memory)
        if default_variable is None and shapes is None:
            shapes = widths_of(entries[0]) if entries else _implied_widths(store, input_ports)
        if memory is not None and store.initializer is None:
            store.initializer = entries
            store._check_arguments()
        if input_ports is None:
            count = len(layout.default_variable(store, default_variable, shapes))
            is_keyed = isinstance(store, DictionaryMemory) and count <= 2
            fields = [f"FIELD_{field}_INPUT" for field in range(count)]
            input_ports = [kw.KEY_INPUT, kw.VALUE_INPUT][:count] if is_keyed else fields
        super().__init__(
            default_variable,
            shapes,
            store,
            input_ports,
            output_ports,
            name,
            reset_stateful_function_when=reset_stateful_function_when,
        )

    def _result_names(self) -> list[str]:
        if isinstance(self.function, DictionaryMemory):
            return [kw.KEY_OUTPUT, kw.VALUE_OUTPUT][: len(self.widths)]
        return [
            f"RETRIEVED_FIELD_{field}" if name == f"FIELD_{field}_INPUT" else f"RETRIEVED_{name}"
            for field, name in enumerate(self.input_ports.names)
        ]

    @property
    def memory(self) -> Array:
        """A copy of the entries, the oldest first, in the context most recently used."""
        entries: Array = self.function.memory
        return entries

    @ported
    def execute(
        self,
        input: object = None,
        context: ContextKey = None,
        runtime_params: Mapping[str, object] | None = None,
    ) -> Array:
        """The entry that is retrieved for one input, which is then stored."""
        retrieved = super().execute(input, context, runtime_params)
        self.function.report_duplicates(self.state_in())
        return retrieved

    @ported
    def reset(
        self, start: object = None, context: ContextKey = None, *, force: bool = False
    ) -> None:
        """Go back to the starting entries in a context, or to those in ``start``."""
        entries = self.function._given_entries(start)
        super().reset(None, context, force=force)
        if start is not None:
            self.function.reset(entries, context)


def _shapes(
    what: str, shapes: int | Sequence[int] | None, key: int | None, value: int | None
) -> int | Sequence[int] | None:
    """``input_shapes``, with the older arguments for the widths of a key and a value."""
    if key is not None and shapes is not None:
        raise ArgumentError(f"{what} got both input_shapes= and content_size=; give one")
    shapes = shapes if key is None else key
    if value is None:
        return shapes
    if shapes is None:
        raise SettingError(f"assoc_size of {what} needs the width of the key, as input_shapes")
    return [*shapes, value] if isinstance(shapes, Sequence) else [shapes, value]


def _implied_widths(function: AssociativeMemory, input_ports: object) -> list[int] | None:
    """The widths of a mechanism that was given none, unless its ports are to say."""
    if function.variable_shapes or function._default_variable is not None:
        return function._widths or widths_of(function._read_variable(None))
    return _DEFAULT_WIDTHS if input_ports is None else None
