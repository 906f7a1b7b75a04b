"""The gated recurrent unit (Cho et al., 2014), in the form that ``torch.nn.GRU`` has."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ranvier import checks, ir
from ranvier.component import ContextKey, Scope
from ranvier.composition import AutodiffComposition
from ranvier.composition.arguments import LearningRate
from ranvier.errors import SettingError
from ranvier.functions.base import Function
from ranvier.graph.matrices import RandomMatrix
from ranvier.graph.mechanisms import ProcessingMechanism
from ranvier.graph.projections import MappingProjection
from ranvier.graph.structure import NodeRole
from ranvier.ir import Array, Node, Op
from ranvier.models import gru_weights
from ranvier.models.options import passed_on

_PORTS = ("reset", "update", "new from input", "new from hidden", "previous")
_GATES = ("RESET", "UPDATE", "NEW")
_GROUPS = (
    gru_weights.INPUT_TO_HIDDEN,
    gru_weights.HIDDEN_TO_HIDDEN,
    gru_weights.BIAS_INPUT_TO_HIDDEN,
    gru_weights.BIAS_HIDDEN_TO_HIDDEN,
)

# PsyNeuLink builds the gates from nodes and gating projections.
_ABSENT = ("reset_node", "update_node", "new_node", "reset_gate", "new_gate", "recurrent_gate")
_ABSENT_WEIGHTS = ("wts_nh", "wts_ho")


class GRUGates(Function):
    """The next hidden state, from the net inputs of the gates and the state before."""

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """One item, from the five ports."""
        reset, update, from_input, from_hidden, previous = ports
        new = ir.apply(Op.TANH, from_input + ir.apply(Op.LOGISTIC, reset) * from_hidden)
        return [new + ir.apply(Op.LOGISTIC, update) * (previous - new)]


def _weight(group: str, position: int) -> Any:
    def get(gru: "GRUComposition") -> MappingProjection | None:
        projections: list[MappingProjection] = getattr(gru, group)
        return projections[position] if projections else None

    source, gate = divmod(position, 3)
    return property(get, doc=f"From the {('input', 'hidden')[source]} side to {_GATES[gate]}.")


def _bias_node(position: int) -> Any:
    def get(gru: "GRUComposition") -> Any:
        return gru.biases[position].sender.owner if gru.biases else None

    return property(get, doc="The node that sends that bias. The three gates of a side share one.")


def _group_rate(group: str) -> Any:
    return property(lambda gru: gru.rates.get(group), doc=f"The rate given for {group!r}, or None.")


class GRUComposition(AutodiffComposition):
    """One layer of gated recurrent units, equal to ``torch.nn.GRU`` in outputs and gradients.

    The hidden state lasts over trials until it is reset. Weights start as torch's do.

    Args:
        input_size: The width of the input.
        hidden_size: The width of the hidden state, which is the output.
        bias: Whether the gates have biases.
        enable_learning: Whether ``learn`` may train it.
        learning_rate: One rate, or a dict. That may have the keys ``INPUT_TO_HIDDEN``,
            ``HIDDEN_TO_HIDDEN``, ``BIAS_INPUT_TO_HIDDEN`` and ``BIAS_HIDDEN_TO_HIDDEN``.
        name: Its name in errors, drawings and checkpoints.
        **options: Arguments of ``AutodiffComposition``, apart from those that build a graph.
    """

    checkpointed = ("input_node", "hidden_layer_node", "weights", "biases")

    wts_ir, wts_iu, wts_in, wts_hr, wts_hu, wts_hn = (_weight("weights", n) for n in range(6))
    bias_ir, bias_iu, bias_in, bias_hr, bias_hu, bias_hn = (_weight("biases", n) for n in range(6))
    bias_ir_node, bias_iu_node, bias_in_node = map(_bias_node, range(3))
    bias_hr_node, bias_hu_node, bias_hn_node = map(_bias_node, range(3, 6))
    w_ih_learning_rate, w_hh_learning_rate = map(_group_rate, _GROUPS[:2])
    b_ih_learning_rate, b_hh_learning_rate = map(_group_rate, _GROUPS[2:])

    def __init__(
        self,
        input_size: int = 1,
        hidden_size: int = 1,
        bias: bool = False,
        enable_learning: bool = True,
        learning_rate: LearningRate = None,
        *,
        name: str | None = None,
        **options: Any,
    ) -> None:
        options = passed_on(type(self), options)
        super().__init__(
            enable_learning=enable_learning, learning_rate=learning_rate, name=name, **options
        )
        if name is None:
            self.name = self.default_name = "GRU Composition"
        width = checks.whole(f"hidden_size of {self!r}", hidden_size)
        self.input_node = ProcessingMechanism(
            input_shapes=checks.whole(f"input_size of {self!r}", input_size), name="INPUT"
        )
        ports = [{"name": port, "input_shapes": width, "internal_only": True} for port in _PORTS]
        self.hidden_layer_node = hidden = ProcessingMechanism(
            input_ports=ports, function=GRUGates, name="HIDDEN LAYER"
        )
        self.add_nodes([self.input_node, hidden])
        carry = MappingProjection(hidden, hidden.input_ports[-1], learnable=False, name="PREVIOUS")
        self.add_projection(carry)
        self.weights = self._gate_projections((self.input_node, hidden), "WEIGHTS")
        """From input to reset, update and new, and then the same from the hidden layer."""
        self.biases: list[MappingProjection] = []
        """In the same order, if there are any."""
        if checks.flag(f"bias of {self!r}", bias):
            ones = [ProcessingMechanism([1], name=f"{side} BIAS") for side in ("INPUT", "HIDDEN")]
            self.add_nodes(ones, NodeRole.BIAS)
            self.biases = self._gate_projections(ones, "BIAS")

    def _gate_projections(
        self, senders: Sequence[ProcessingMechanism], kind: str
    ) -> list[MappingProjection]:
        start = RandomMatrix(range=2 / self.hidden_size**0.5)
        projections = []
        for side, sender, new in zip(("INPUT", "HIDDEN"), senders, _PORTS[2:4], strict=True):
            for gate, port in zip(_GATES, (*_PORTS[:2], new), strict=True):
                receiver = self.hidden_layer_node.input_ports[port]
                link = MappingProjection(sender, receiver, start, name=f"{side} TO {gate} {kind}")
                projections.append(self.add_projection(link))
        return projections

    @property
    def input_size(self) -> int:
        """The width of the input."""
        return self.input_node.input_port.width

    @property
    def hidden_size(self) -> int:
        """The width of the hidden state."""
        return self.hidden_layer_node.input_port.width

    @property
    def bias(self) -> bool:
        """Whether the gates have biases."""
        return bool(self.biases)

    @property
    def output_node(self) -> ProcessingMechanism:
        """The node whose value is the output: the hidden layer itself."""
        return self.hidden_layer_node

    gru_mech = output_node

    @property
    def wts_hh(self) -> MappingProjection:
        """The fixed projection that carries the hidden state to the next trial."""
        link: MappingProjection = self.hidden_layer_node.input_ports[-1].path_afferents[0]
        return link

    @property
    def learnable_projections(self) -> list[MappingProjection]:
        """The six ``weights``."""
        return list(self.weights)

    @property
    def projection_groups(self) -> dict[str, list[MappingProjection]]:
        """The projections that make up each of the parameters of ``torch.nn.GRU``."""
        links = [*self.weights, *self.biases]
        return {_GROUPS[at // 3]: links[at : at + 3] for at in range(0, len(links), 3)}

    @property
    def pytorch_composition_wrapper_type(self) -> Any:
        """The type of module that ``to_torch()`` gives. Asking for it loads torch."""
        from ranvier.models.gru_torch import PytorchGRUCompositionWrapper

        return vars(self).get("pytorch_composition_wrapper_type", PytorchGRUCompositionWrapper)

    @pytorch_composition_wrapper_type.setter
    def pytorch_composition_wrapper_type(self, kind: Any) -> None:
        vars(self)["pytorch_composition_wrapper_type"] = kind

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in (*_ABSENT, *_ABSENT_WEIGHTS):
                raise AttributeError(
                    f"{self!r} has no {name}, as hidden_layer_node computes all gates; their net "
                    f"inputs are the values of its input ports {_PORTS[:4]}"
                )
            return super().__getattr__(name)

    def get_weights(self, context: ContextKey = None) -> list[Array]:  # type: ignore[override]
        """Copies of the six matrices in a ``context``, in the order of ``weights``."""
        return [link.matrix.get(context).copy() for link in self.weights]

    def set_weights(  # type: ignore[override]
        self,
        weights: Sequence[Any],
        biases: Sequence[Any] | None = None,
        context: ContextKey = None,
    ) -> None:
        """Set the matrices of the gates, and perhaps their biases. A bad one changes nothing.

        Args:
            weights: Six matrices of (sender, receiver): from the input to the reset, update and new
                gates, and then the same from the hidden state.
            biases: Six vectors in that order. None leaves the biases as they are.
            context: The context to set them in. None sets the base values.
        """
        if len(weights) != 6 or (biases is not None and len(biases) != len(self.biases)):
            raise SettingError(f"{self!r} takes 6 matrices and {len(self.biases)} biases")
        biases = () if biases is None else biases
        rows = [checks.finite_array(f"a bias of {self!r}", b).reshape(1, -1) for b in biases]
        pairs = zip([*self.weights, *self.biases], [*weights, *rows], strict=False)
        for link, matrix in [(link, link.checked(matrix)) for link, matrix in pairs]:
            link.matrix.set(matrix, context)

    def set_weights_from_torch(self, gru: Any, context: ContextKey = None) -> None:
        """Copy the weights of a ``torch.nn.GRU``.

        Args:
            gru: One of one layer and one direction, with the same sizes and ``bias``.
            context: The context to set them in. None sets the base values.
        """
        matrices, biases = gru_weights.weights_of(gru)
        if (biases is not None) != self.bias:
            wanted = f"a torch.nn.GRU with bias={self.bias}"
            raise checks.refuse(f"the source of weights for {self!r}", wanted, gru)
        self.set_weights(matrices, biases, context)
