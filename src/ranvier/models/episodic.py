"""Episodic memory: entries that are stored in one trial, and retrieved by their keys."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ranvier import checks
from ranvier.component import Component, Fixed, Handle, Once, State
from ranvier.component.rows import split_ports
from ranvier.composition import AutodiffComposition
from ranvier.errors import SettingError
from ranvier.graph.learning import Objective
from ranvier.graph.mechanisms import ProcessingMechanism
from ranvier.graph.projections import MappingProjection
from ranvier.graph.structure import NodeRole
from ranvier.ir import Array
from ranvier.keywords import AFTER, ALL, FIRST
from ranvier.models import fields as field_specs
from ranvier.models.fields import Contents, Field
from ranvier.models.memory import MEMORY, MemoryRetrieval, MemoryStorage
from ranvier.models.options import passed_on
from ranvier.training.runtime import runtime_of

AUTO = "auto"
WEIGHTED_AVG = ALL


def _parameter_of(node: str, name: str) -> Any:
    def get(memory: "EMComposition") -> Handle:
        handle: Handle = getattr(memory, node).handle(name)
        return handle

    return property(get, lambda memory, value: get(memory).set(value), doc=f"Of the {node}.")


def _setting_of(node: str, name: str) -> Any:
    return property(
        lambda memory: getattr(getattr(memory, node), name),
        lambda memory, value: setattr(getattr(memory, node), name, value),
        doc=f"Of the {node}.",
    )


class EMComposition(AutodiffComposition):
    """A key-value memory with differentiable retrieval.

    ``memory_template`` is a list with a vector for each field, a list of such entries to start
    with, or a shape. Fields with a number in ``field_weights`` are keys; by default all but the
    last are. Each trial retrieves the mean of all entries, weighted by a softmax of how well their
    keys match the queries, and then stores its own input over the weakest. In learning, storage
    comes after the gradient step. ``memory_decay_rate`` is by default ``1 / memory_capacity``.
    Further keyword arguments are those of ``AutodiffComposition``.
    """

    checkpointed = (
        "field_names", "input_nodes", "retrieved_nodes", "retrieval_node", "storage_node",
        "weight_projections", "normalize_field_weights",
    )  # fmt: skip
    observables = (*AutodiffComposition.observables, MEMORY)  # type: ignore[assignment]

    def __init__(
        self,
        memory_template: object = ((0,), (0,)),
        memory_capacity: int | None = None,
        memory_fill: float | tuple[float, float] = 0,
        fields: dict[str, Any] | None = None,
        field_names: Sequence[str] | None = None,
        field_weights: float | Sequence[float | None] | None = None,
        learn_field_weights: object = None,
        learning_rate: object = None,
        *,
        normalize_field_weights: bool = True,
        concatenate_queries: bool = False,
        normalize_memories: bool = True,
        softmax_choice: str = WEIGHTED_AVG,
        softmax_gain: float = 1.0,
        softmax_threshold: float | None = 0.001,
        storage_prob: float = 1.0,
        memory_decay_rate: float | str | None = AUTO,
        store_on_optimization: str = FIRST,
        target_fields: Sequence[bool] | None = None,
        name: str | None = None,
        **options: Any,
    ) -> None:
        options = passed_on(type(self), options)
        super().__init__(learning_rate=learning_rate, name=name, **options)
        if name is None:
            self.name = self.default_name = "EM_Composition"
        contents = field_specs.starting_contents(memory_template, memory_capacity, memory_fill)
        given: tuple[Any, ...] = (field_names, field_weights, learn_field_weights, target_fields)
        if fields is not None:
            if any(argument is not None for argument in given):
                raise SettingError(
                    f"fields of {self!r} says all about them; drop field_names and the like"
                )
            given = field_specs.from_dict(fields)
        specs = field_specs.read_fields(len(contents.fields), *given)
        self.field_names = [field.name for field in specs]
        self.normalize_field_weights = checks.flag(
            "normalize_field_weights", normalize_field_weights
        )
        self._add_memory(specs, contents, checks.flag("concatenate_queries", concatenate_queries))

        retrieval, storage = self.retrieval_node, self.storage_node
        retrieval.normalize_memories, retrieval.softmax_choice = normalize_memories, softmax_choice
        retrieval.softmax_gain, retrieval.softmax_threshold = softmax_gain, softmax_threshold
        storage.storage_prob, storage.store_on_optimization = storage_prob, store_on_optimization
        is_auto = isinstance(memory_decay_rate, str) and memory_decay_rate == AUTO
        rate = 0 if memory_decay_rate is None else memory_decay_rate
        storage.memory_decay_rate = (
            1 / self.memory_capacity if is_auto else checks.number("memory_decay_rate", rate)
        )
        if not all(field.is_target for field in specs):
            self.trains_outputs = False
            for field, node in zip(specs, self.retrieved_nodes, strict=True):
                if field.is_target:
                    self.add_objective(Objective(node.output_port, self.criterion))

    def _add_memory(self, specs: list[Field], contents: Contents, is_joined: bool) -> None:
        widths = [matrix.shape[1] for matrix in contents.fields]
        keys = [position for position, field in enumerate(specs) if field.weight is not None]
        if is_joined and len({specs[key].weight for key in keys}) > 1:
            raise SettingError(f"concatenate_queries of {self!r} needs equal field_weights")
        weighted = [specs[key] for key in keys] if len(keys) > 1 and not is_joined else []

        self.input_nodes: list[ProcessingMechanism] = []
        self.retrieved_nodes: list[ProcessingMechanism] = []
        for field, width in zip(specs, widths, strict=True):
            kind = "VALUE" if field.weight is None else "QUERY"
            self.input_nodes.append(
                ProcessingMechanism(input_shapes=width, name=f"{field.name} [{kind}]")
            )
            self.retrieved_nodes.append(
                ProcessingMechanism(input_shapes=width, name=f"{field.name} [RETRIEVED]")
            )
        self.retrieval_node = retrieval = MemoryRetrieval(
            input_shapes=widths + [1] * len(weighted), name="RETRIEVE"
        )
        retrieval.contents, retrieval.given_entries, retrieval.fill = contents
        retrieval.keys, retrieval.concatenate_queries = keys, is_joined
        self.storage_node = storage = MemoryStorage(
            input_shapes=widths, name="STORE", exclude_from_gradient_calc=AFTER
        )
        storage.memory = retrieval
        self.add_nodes([*self.input_nodes, retrieval, storage, *self.retrieved_nodes])
        for item, (source, sink) in enumerate(
            zip(self.input_nodes, self.retrieved_nodes, strict=True)
        ):
            links = [
                (source, retrieval.input_ports[item]),
                (source, storage.input_ports[item]),
                (retrieval.output_ports[item], sink),
            ]
            self.add_projections([MappingProjection(*ends, learnable=False) for ends in links])

        self.weight_projections: list[MappingProjection] = []
        """For each of several keys, the projection of one weight that is its field weight."""
        start = self._normalized([field.weight or 0 for field in weighted])
        for field, weight, port in zip(
            weighted, start, retrieval.input_ports[len(specs) :], strict=True
        ):
            one = ProcessingMechanism([1], name=f"{field.name} [WEIGHT]")
            self.add_node(one, NodeRole.BIAS)
            link = MappingProjection(
                one, port, [[weight]], learning_rate=field.rate, name=f"{field.name} FIELD WEIGHT"
            )
            self.weight_projections.append(self.add_projection(link))

    def _normalized(self, weights: list[float]) -> list[float]:
        return (
            [weight / sum(weights) for weight in weights]
            if self.normalize_field_weights
            else weights
        )

    @property
    def query_input_nodes(self) -> list[ProcessingMechanism]:
        """The input nodes of the key fields."""
        return [self.input_nodes[key] for key in self.retrieval_node.keys]

    @property
    def value_input_nodes(self) -> list[ProcessingMechanism]:
        """The input nodes of the other fields."""
        return [node for node in self.input_nodes if node not in self.query_input_nodes]

    @property
    def memory_capacity(self) -> int:
        """How many entries the memory holds."""
        return len(self.retrieval_node.contents[0])

    @property
    def memory(self) -> Array:
        """A copy of the entries, as (capacity, fields, width), in the most recent context."""
        entries: Array = self.observe(MEMORY, self._state_of_memory())
        return entries

    def _state_of_memory(self, context: object = None) -> State:
        """Until it has run, that of the outermost network, whose seed may fill the entries."""
        is_unused = context is None and self.recent is None and any(self.all_hosts())
        return Component.state_in(self) if is_unused else self.state_in(context)

    def observe(self, name: str, state: State) -> Any:
        """The entries, or whatever any composition has."""
        if name != MEMORY:
            return super().observe(name, state)
        fields = [state.read(slot) for slot in self.retrieval_node.memory_slots()]
        return split_ports(np.hstack(fields), [field.shape[1] for field in fields])

    def clear_memory(self, context: object = None) -> None:
        """Go back to the entries that the memory started with. ``reset()`` leaves them alone."""
        state = self._state_of_memory(context)
        for slot in self.retrieval_node.memory_slots():
            state.write(slot, runtime_of(state.origin).drawn(slot, state))

    @property
    def field_weights(self) -> list[float | None]:
        """The weight of each field as it now is, or None for a value field. They can be set."""
        keys = self.retrieval_node.keys
        weights = [link.matrix.base.item() for link in self.weight_projections]
        by_key = dict(zip(keys, weights or [1 / len(keys)] * len(keys), strict=True))
        return [by_key.get(field) for field in range(len(self.field_names))]

    @field_weights.setter
    def field_weights(self, weights: object) -> None:
        specs = field_specs.read_fields(len(self.field_names), None, weights, None, None)
        given = {key: field.weight for key, field in enumerate(specs) if field.weight is not None}
        if list(given) != self.retrieval_node.keys or not self.weight_projections:
            raise SettingError(f"{self!r} can only change the weights of several keys that it has")
        for link, weight in zip(
            self.weight_projections, self._normalized([*given.values()]), strict=True
        ):
            link.matrix.base = [[weight]]

    softmax_gain = _parameter_of("retrieval_node", "softmax_gain")
    storage_prob = _parameter_of("storage_node", "storage_prob")
    memory_decay_rate = _parameter_of("storage_node", "memory_decay_rate")
    normalize_memories = _setting_of("retrieval_node", "normalize_memories")
    softmax_choice = _setting_of("retrieval_node", "softmax_choice")
    softmax_threshold = _setting_of("retrieval_node", "softmax_threshold")
    store_on_optimization = _setting_of("storage_node", "store_on_optimization")
    memory_template, memory_fill, fields = Fixed(), Fixed(), Fixed()
    concatenate_queries, target_fields = Fixed(), Fixed()
    field_names = Once[list[str]]()
    learn_field_weights = Fixed("set the learning_rate of its weight_projections")
