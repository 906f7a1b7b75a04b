"""Episodic memory: entries that are stored in one trial, and retrieved by their keys."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ranvier import checks
from ranvier.component import Component, ContextKey, Fixed, Handle, Once, Slot, State
from ranvier.component.rows import split_ports
from ranvier.composition import AutodiffComposition
from ranvier.composition.arguments import LearningRate
from ranvier.errors import ComponentError, SettingError
from ranvier.graph.learning import Objective
from ranvier.graph.mechanisms import Mechanism, ProcessingMechanism
from ranvier.graph.named import Named
from ranvier.graph.projections import MappingProjection, Rate, Receiver, Sender
from ranvier.graph.structure import NodeRole
from ranvier.ir import Array
from ranvier.keywords import ADAPTIVE, AFTER, ALL, ARG_MAX, DOT_PRODUCT, FIRST, L0, PROB_INDICATOR
from ranvier.models import fields as field_specs
from ranvier.models.fields import Contents, Field, FieldType, FieldView
from ranvier.models.memory import MEMORY, MemoryRetrieval, MemoryStorage
from ranvier.models.options import passed_on
from ranvier.training.runtime import runtime_of

__all__ = ["PROBABILISTIC", "EMCompositionProjError", "EMComposition_Proj"]

AUTO = "auto"
WEIGHTED_AVG, PROBABILISTIC = ALL, PROB_INDICATOR

EMCompositionProjError = ComponentError

# PsyNeuLink's other ways to build the same memory. Each is accepted at its default.
_ONE_WAY = {
    "use_storage_node": True,
    "use_gating_for_weighting": False,
    "purge_by_field_weights": False,
    "random_state": None,
}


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


def _part_of(items: str, kind: str) -> Any:
    def get(memory: "EMComposition") -> list[Any]:
        every = getattr(memory, items)
        return [every[field] for field in getattr(memory, f"{kind}_indices")]

    return property(get, doc=f"The {items} of the {kind} fields.")


def _count_of(items: str) -> Any:
    return property(lambda memory: len(getattr(memory, items)), doc=f"The number of {items}.")


class EMComposition(AutodiffComposition):
    """An episodic memory: a key-value store whose retrieval is differentiable.

    Each trial retrieves the mean of all entries, weighted by a softmax of how well their keys match
    the queries, and then stores its own input over the weakest entry.

    Args:
        memory_template: The fields: a list with a vector for each, a list of such entries to start
            with, or a tuple of (fields, width) or (entries, fields, width).
        memory_capacity: The number of entries. None is as many as the template has, or else 1000.
        memory_fill: What the entries hold that the template does not give: a number, or the
            (lowest, highest) of uniform draws.
        fields: ``{name: (weight, learning rate, is a target)}``, in place of ``field_names``,
            ``field_weights``, ``learn_field_weights`` and ``target_fields``.
        field_names: A name for each field. None numbers them, and calls a lone value "VALUE".
        field_weights: A number for each key, and None for each value. By default all fields but the
            last are keys of equal weight.
        learn_field_weights: The learning rate of the keys' weights, or False to fix them: one for
            all fields, or one for each. None follows the composition.
        learning_rate: The rate of the weights that have none of their own.
        normalize_field_weights: Whether the weights that are given are scaled to add up to 1.
        concatenate_queries: Whether the keys are matched as one vector. Their weights must be
            equal.
        normalize_memories: Whether dot products are taken at unit length, which makes them cosines.
            A key of one unit is then matched by ``L0``.
        scores_metric: ``DOT_PRODUCT``, or ``L0``, which scores a key by ``1 - distance /
            sum(distances)``.
        softmax_choice: What is retrieved: the ``WEIGHTED_AVG``, the best entry (``ARG_MAX``), that
            entry times its share (``MAX_VAL``), or one drawn by the shares (``PROBABILISTIC``).
        softmax_gain: Multiplies the scores. ``ADAPTIVE`` is as in ``SoftMax``.
        softmax_threshold: Entries are left out unless ``abs(gain * score)`` passes this. None, or
            an adaptive gain, leaves none out.
        storage_prob: The probability that a trial is stored.
        memory_decay_rate: The share of each entry that is lost at each storage. "auto" is ``1 /
            memory_capacity``, and None is 0.
        store_on_optimization: With several optimizations of a minibatch, whether the ``FIRST``, the
            ``LAST`` or ``ALL`` of them store.
        differentiable_storage: Whether the gradient reaches what earlier trials of the minibatch
            stored. Otherwise, learning stores after the gradient step.
        target_fields: Whether each retrieved field is trained towards a target. None is all.
        name: Its name in errors, drawings and checkpoints.
        **options: Arguments of ``AutodiffComposition``, apart from those that build a graph.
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
        learning_rate: LearningRate = None,
        *,
        normalize_field_weights: bool = True,
        concatenate_queries: bool = False,
        normalize_memories: bool = True,
        scores_metric: str = DOT_PRODUCT,
        softmax_choice: str = WEIGHTED_AVG,
        softmax_gain: float | str = 1.0,
        softmax_threshold: float | None = 0.001,
        storage_prob: float = 1.0,
        memory_decay_rate: float | str | None = AUTO,
        store_on_optimization: str = FIRST,
        differentiable_storage: bool = False,
        target_fields: Sequence[bool] | None = None,
        name: str | None = None,
        **options: Any,
    ) -> None:
        for option, default in _ONE_WAY.items():
            if (asked := options.pop(option, default)) is not default:
                wanted = f"{default}, as ranvier builds a memory in one way (see docs/porting.md)"
                raise checks.refuse(f"{option} of {type(self).__name__}", wanted, asked)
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
        retrieval.scores_metric = checks.one_of("scores_metric", scores_metric, (DOT_PRODUCT, L0))
        retrieval.is_adaptive = isinstance(softmax_gain, str) and softmax_gain == ADAPTIVE
        retrieval.softmax_gain = 1.0 if retrieval.is_adaptive else softmax_gain
        retrieval.softmax_threshold, retrieval.compares_numbers = softmax_threshold, True
        self.differentiable_storage = differentiable_storage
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
        self._warn_of_doubts(specs, is_meant_to_learn=options.get("enable_learning") is True)

    def _warn_of_doubts(self, specs: list[Field], *, is_meant_to_learn: bool) -> None:
        if unweighted := [field.name for field in specs if field.weight == 0]:
            checks.warn(
                f"the keys {unweighted} of {self!r} weigh 0, so they play no part in retrieval "
                "until their weights change; the weight None makes a field a value"
            )
        if is_meant_to_learn and self.softmax_choice in (ARG_MAX, PROBABILISTIC):
            checks.warn(
                f"no gradient reaches the queries or field weights of {self!r} through the "
                f"softmax_choice {self.softmax_choice!r}; learn with WEIGHTED_AVG"
            )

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
            links: list[tuple[Sender, Receiver]] = [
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
        total = sum(weights) if self.normalize_field_weights and any(weights) else 1
        return [weight / total for weight in weights]

    @property
    def fields(self) -> Named[FieldView]:
        """Each field as it now is, by position or name."""
        state, views = self._state_of_memory(), []
        links = dict(zip(self.key_indices, self.weight_projections, strict=False))
        described = self.field_names, self.field_weights, self.learn_field_weights
        for index, (name, weight, rate) in enumerate(zip(*described, strict=True)):
            view = FieldView(
                name=name,
                index=index,
                type=FieldType.VALUE if weight is None else FieldType.KEY,
                weight=weight,
                learn_weight=rate,
                target=self.target_fields[index],
                input_node=self.input_nodes[index],
                weight_node=links[index].sender.owner if index in links else None,
                retrieved_node=self.retrieved_nodes[index],
                memories=np.array(state.read(Slot(self.retrieval_node, MEMORY, index))),
            )
            views.append(view)
        return Named(views, "field")

    @property
    def key_indices(self) -> list[int]:
        """The positions of the key fields."""
        return list(self.retrieval_node.keys)

    @property
    def value_indices(self) -> list[int]:
        """The positions of the other fields."""
        return [field for field in range(self.num_fields) if field not in self.key_indices]

    key_fields, value_fields = _part_of("fields", "key"), _part_of("fields", "value")
    key_names, value_names = _part_of("field_names", "key"), _part_of("field_names", "value")
    query_input_nodes = _part_of("input_nodes", "key")
    value_input_nodes = _part_of("input_nodes", "value")
    num_fields = _count_of("field_names")
    num_keys, num_values = _count_of("key_indices"), _count_of("value_indices")

    @property
    def field_weight_nodes(self) -> list[Mechanism]:
        """For each of several keys, the node of one unit from which its weight projects."""
        return [link.sender.owner for link in self.weight_projections]

    @property
    def learn_field_weights(self) -> list[Rate]:
        """The learning rate of each field's weight, or False if it has none to learn."""
        links = dict(zip(self.key_indices, self.weight_projections, strict=False))
        rates = {key: link.learning_rate for key, link in links.items() if link.learnable}
        return [rates.get(field, False) for field in range(self.num_fields)]

    @property
    def target_fields(self) -> list[bool]:
        """Whether each retrieved field needs a target when the memory trains alone."""
        ports = [objective.port for objective in self.objectives]
        return [self.trains_outputs or node.output_port in ports for node in self.retrieved_nodes]

    @property
    def memory_template(self) -> Array:
        """The entries that it starts with, but for a random filling that a seed draws anew."""
        contents = self.retrieval_node.contents
        return split_ports(np.hstack(contents), [field.shape[1] for field in contents])

    @property
    def differentiable_storage(self) -> bool:
        """Whether learning stores each trial at once, and passes a gradient through its entry."""
        return not self.storage_node.exclude_from_gradient_calc

    @differentiable_storage.setter
    def differentiable_storage(self, value: bool) -> None:
        is_at_once = checks.flag(f"differentiable_storage of {self!r}", value)
        self.storage_node.exclude_from_gradient_calc = False if is_at_once else AFTER

    @property
    def memory_capacity(self) -> int:
        """How many entries the memory holds."""
        return len(self.retrieval_node.contents[0])

    @property
    def memory(self) -> Array:
        """A copy of the entries, as (capacity, fields, width), in the most recent context."""
        entries: Array = self.observe(MEMORY, self._state_of_memory())
        return entries

    def _state_of_memory(self, context: ContextKey = None) -> State:
        """Until it has run, that of the outermost network, whose seed may fill the entries."""
        is_unused = context is None and self.recent is None and any(self.all_hosts())
        return Component.state_in(self) if is_unused else self.state_in(context)

    def observe(self, name: str, state: State) -> Any:
        """The entries, or whatever any composition has."""
        if name != MEMORY:
            return super().observe(name, state)
        fields = [state.read(slot) for slot in self.retrieval_node.memory_slots()]
        return split_ports(np.hstack(fields), [field.shape[1] for field in fields])

    def clear_memory(self, context: ContextKey = None) -> None:
        """Go back to the starting entries in a ``context``, by default the most recent one.

        ``reset()`` leaves the entries alone.
        """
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
    scores_metric = property(lambda memory: memory.retrieval_node.scores_metric)
    concatenate_queries = property(lambda memory: memory.retrieval_node.concatenate_queries)
    memory_fill = Fixed()
    field_names = Once[list[str]]()


class EMComposition_Proj(EMComposition):  # noqa: N801
    """PsyNeuLink's older episodic memory, which takes the arguments of ``EMComposition``.

    It differs in one thing: each storage multiplies the other entries by ``memory_decay_rate``, and
    not by one minus that. A rate of zero still means no decay.
    """

    def _add_memory(self, specs: list[Field], contents: Contents, is_joined: bool) -> None:
        super()._add_memory(specs, contents, is_joined)
        self.storage_node.rate_is_kept = True
