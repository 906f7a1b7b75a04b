"""The projection that slides small kernels over an image."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks, ir
from ranvier.backends import ExecutionMode, compile_program
from ranvier.component import Component, ContextKey, Once, Scope, Slot
from ranvier.component.parameter import Owner
from ranvier.errors import DataError, SettingError
from ranvier.functions.base import FunctionLike
from ranvier.functions.crossbars import Crossbar
from ranvier.functions.crossbars.parts import Tile
from ranvier.functions.images import Sizes, as_image, as_plane, as_sizes, per_axis
from ranvier.functions.pooling import Pool
from ranvier.graph import matrices
from ranvier.graph.edges import EdgeType
from ranvier.graph.matrices import MatrixLike
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.ports import InputPort, OutputPort, Port
from ranvier.graph.projections import MappingProjection, Rate, Receiver, Sender, Weights
from ranvier.ir import Array, Node, Op, Shape
from ranvier.ir.ops import Span, Window
from ranvier.keywords import BIAS, MATRIX
from ranvier.updates import Rule

__all__ = ["ConvolutionProjection"]

GEOMETRY = ("image", "filters", "kernel_size", "stride", "padding", "dilation", "groups")
"""The arguments that fix its shapes."""


class _Kernels(Weights):
    """Kernels, which are stored as a matrix, and shown to users in torch's shape."""

    def get(self, component: Owner, context: ContextKey) -> Any:
        assert isinstance(component, ConvolutionProjection)
        found = super().get(component, context)
        is_known = isinstance(found, np.ndarray) and None not in component.ends
        return found.T.reshape(component.weight_shape) if is_known else found


class ConvolutionProjection(MappingProjection):
    """A convolutional connection, which computes what torch's ``Conv1d`` or ``Conv2d`` does.

    Ports stay flat, in the order (channels, height, width). Each size may be one number, or one for
    each axis. Rules, initializers and transformations see the kernels as a matrix of ``shape``: a
    row for each weight of a filter, and a column for each filter. The arguments that are not listed
    are those of ``MappingProjection``.

    Args:
        matrix: The kernels, in torch's shape (filters, channels / groups, *kernel_size), or an
            initializer. By default they are drawn as torch draws them.
        image: The shape that the sender's units stand for: (channels, height, width) or (channels,
            length). By default, that of the convolution or the pooling before it.
        filters: The number of channels that it sends.
        kernel_size: The size of a kernel.
        stride: How many cells the kernel moves at each step.
        padding: The zeros added at each edge; "valid" for none; or "same" to keep the size.
        dilation: The distance between the cells that a kernel covers.
        groups: Into how many groups the channels and the filters are split. Each filter sees only
            the channels of its group.
        bias: True to start from zeros, a number for each filter, or False for no bias.
        backward_matrix: Kernels that take the place of its own when the gradient goes back.
    """

    _kind = "ConvolutionProjection"

    matrix = _Kernels(MATRIX)

    filters, groups = Once[int](), Once[int]()
    kernel_size, stride, dilation = Once[Shape](), Once[Shape](), Once[Shape]()
    padding = Once[Shape | str]()

    def __init__(
        self,
        sender: Sender = None,
        receiver: Receiver = None,
        matrix: MatrixLike = None,
        learnable: bool = True,
        learning_rate: Rate = None,
        name: str | None = None,
        *,
        image: Sequence[int] | None = None,
        filters: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: ArrayLike | None = True,
        transformation: FunctionLike = None,
        backward_matrix: ArrayLike | None = None,
        learning_rule: Rule | str | None = None,
        feedback: bool | str | EdgeType | None = None,
        exclude_in_autodiff: bool = False,
        crossbar: Crossbar | None = None,
    ) -> None:
        arguments = locals()
        self._take_geometry({key: arguments[key] for key in GEOMETRY}, name)
        super().__init__(
            sender,
            receiver,
            matrix,
            learnable,
            learning_rate,
            name,
            bias=bias,
            transformation=transformation,
            backward_matrix=backward_matrix,
            learning_rule=learning_rule,
            feedback=feedback,
            exclude_in_autodiff=exclude_in_autodiff,
            crossbar=crossbar,
        )
        self.rules_under(())

    def _take_geometry(self, given: dict[str, Any], name: str | None) -> None:
        owner = type(self).__name__ + ("" if name is None else f" {name!r}")
        for key in ("filters", "groups"):
            setattr(self, key, checks.count(f"{key} of {owner}", given[key]))
        for key in ("kernel_size", "stride", "dilation"):
            setattr(self, key, as_sizes(f"{key} of {owner}", given[key]))
        what, padding, image = f"padding of {owner}", given["padding"], given["image"]
        if isinstance(padding, str):
            self.padding = checks.one_of(what, padding, ("same", "valid"))
        else:
            self.padding = as_sizes(what, padding, 0)
        if self.padding == "same" and max(self.stride) > 1:
            raise SettingError(f'{what} is "same", which needs a stride of 1; give it as a number')
        self._declared_image = None if image is None else as_image(f"image of {owner}", image)
        self._image = self._declared_image

    def _fixed_arguments(self) -> dict[str, Any]:
        geometry = {key: getattr(self, key) for key in GEOMETRY if key != "image"}
        return {BIAS: False, "image": self._declared_image} | geometry | super()._fixed_arguments()

    @property
    def image(self) -> Shape:
        """The shape that the sender's units stand for."""
        if self._image is None:
            raise SettingError(f"{self!r} has no image until it has a sender and a receiver")
        return self._image

    @property
    def output_image(self) -> Shape:
        """The shape of what it sends, as an image."""
        return self._output_of(self.image)

    @property
    def weight_shape(self) -> Shape:
        """The shape of the kernels, as torch has it."""
        return self._kernels_for(self.image)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the kernels as a matrix: the weights of one filter, and the filters."""
        return math.prod(self.weight_shape[1:]), self.filters

    def _per_axis(self, name: str, image: Shape) -> Shape:
        return per_axis(f"{name} of {self!r}", getattr(self, name), image)

    def _kernels_for(self, image: Shape) -> Shape:
        if image[0] % self.groups or self.filters % self.groups:
            raise SettingError(
                f"{self!r} has {self.groups} groups, which must divide both its {image[0]} "
                f"channels and its {self.filters} filters"
            )
        return self.filters, image[0] // self.groups, *self._per_axis("kernel_size", image)

    def _window(self, image: Shape) -> Window:
        sizes = [self._per_axis(name, image) for name in ("kernel_size", "stride", "dilation")]
        spans = [*map(Span, image[1:], *sizes)]
        if self.padding == "same":
            # As in torch, an odd cell goes last.
            totals = [span.dilation * (span.kernel - 1) for span in spans]
        else:
            halves = (0, 0) if self.padding == "valid" else self._per_axis("padding", image)
            totals = [2 * half for half in halves]
        pairs = zip(spans, totals, strict=False)
        spans = [span._replace(before=n // 2, after=n - n // 2) for span, n in pairs]
        return Window(*as_plane(self, image, spans), self.groups)

    def _output_of(self, image: Shape) -> Shape:
        rows, columns, _ = self._window(image)
        return self.filters, *(rows.positions, columns.positions)[3 - len(image) :]

    def _shape_between(self, start: OutputPort, end: InputPort) -> tuple[int, int]:
        image = self._declared_image or _image_from(start)
        if image is None:
            raise SettingError(
                f"{self!r} cannot tell what image the {start.width} units of {start.full_name} "
                "stand for; give it image=(channels, height, width)"
            )
        for port, shape, verb in ((start, image, "takes"), (end, self._output_of(image), "sends")):
            if port.width != math.prod(shape):
                raise SettingError(
                    f"{self!r} {verb} an image of {shape}, which is {math.prod(shape)} units, but "
                    f"{port.full_name} has {port.width}; change its input_shapes, or those sizes"
                )
        for what, given in vars(self).pop("_unchecked", {}).items():
            self._require_kernels(what, given, image)
        self._image = image
        return math.prod(self._kernels_for(image)[1:]), self.filters

    def _require_kernels(self, what: str, shape: Shape, image: Shape) -> None:
        if shape != (wanted := self._kernels_for(image)):
            raise SettingError(
                f"{what} must have the shape {wanted}, of (filters, channels / groups, "
                f"*kernel_size), but has {shape}"
            )

    def _as_matrix(self, what: str, value: Any) -> MatrixLike:
        """Kernels in torch's shape as they are stored. Anything else stays as it is."""
        if value is None or isinstance(value, str | type | matrices.Initializer):
            return value
        if (array := checks.finite_array(what, value)).ndim <= 2:
            return array
        if self._image is None:
            vars(self).setdefault("_unchecked", {})[what] = array.shape
        else:
            self._require_kernels(what, array.shape, self._image)
        return np.ascontiguousarray(array.reshape(len(array), -1).T)

    def checked(self, matrix: MatrixLike) -> matrices.MatrixSpec:
        """A specification, if it fits the image."""
        if matrix is None:
            return matrices.KaimingMatrix("uniform", gain=1 / 3)
        return super().checked(self._as_matrix(f"matrix of {self!r}", matrix))

    @property
    def backward_matrix(self) -> Array | None:
        """What takes the place of the kernels when the gradient goes back, as a matrix."""
        return super().backward_matrix

    @backward_matrix.setter
    def backward_matrix(self, value: object) -> None:
        matrix = self._as_matrix(f"backward_matrix of {self!r}", value)
        MappingProjection.backward_matrix.fset(self, matrix)  # type: ignore[attr-defined]

    def rules_under(self, compositions: Iterable[Any]) -> dict[Component, Rule]:
        """The rules that may train it. A local one cannot."""
        rules = super().rules_under(compositions)
        if self.learning_rule is not None and self.learning_rule.is_local:
            raise SettingError(
                f"{self!r} has a local rule, but each of its weights joins many pairs of units; "
                "use a rule of the gradient"
            )
        return rules

    @property
    def value(self) -> Array:
        """The convolution of what the sender now sends, plus any bias."""
        scope = Scope()
        kernels = ir.constant(self.get_mod_matrix().reshape(self.filters, -1).T)
        if self.bias is not None:
            scope.write(Slot(self, BIAS), ir.constant(self.bias.base))
        program = ir.Program(
            [], [self._biased(self.deliver(ir.constant(self.variable), kernels), scope)]
        )
        return compile_program(program, ExecutionMode.Python)()[0]

    def _samples(self, x: Node) -> Node:
        """The patch under each place of the kernel, as a row."""
        rows, columns, _ = self._window(self.image)
        images = x.reshape(-1, rows.size, columns.size)
        for axis, span in enumerate((rows, columns), 1):
            images = ir.pad(images, axis, span.before, span.after)
        down, across = (
            span.stride * np.arange(span.positions)[:, None]
            + span.dilation * np.arange(span.kernel)
            for span in (rows, columns)
        )
        cells = np.arange(images.size).reshape(images.shape)
        patches = cells[:, down[:, None, :, None], across[None, :, None, :]]
        places = np.moveaxis(patches, 0, 2).reshape(rows.positions * columns.positions, -1)
        return ir.gather(images.ravel(), places)

    def _tiles(self) -> list[Tile]:
        return self._mounted.tiles(self.shape, self.groups)

    def _biased(self, sent: Node, scope: Scope) -> Node:
        if BIAS not in self.starts:
            return sent
        # Flat, it is added in the same loop as the receiver's function.
        bias = scope.read(Slot(self, BIAS))[:, None]
        return sent + ir.build.broadcast(bias, (self.filters, sent.size // self.filters)).ravel()

    def deliver(self, x: Node, weights: Node) -> Node:
        """What the sender's value gives through the kernels."""
        if self.backward_matrix is None:
            return self._convolved(x, weights)
        backward = ir.constant(self.backward_matrix)
        sent = self._convolved(ir.stop_gradient(x), weights)

        def detour(gradient: Node, _: Node, x: Node) -> list[Node]:
            return ir.gradients([self._convolved(x, backward)], [gradient], [x])

        return sent + ir.custom_gradient(ir.full(sent.type), [x], detour)

    def _convolved(self, x: Node, weights: Node) -> Node:
        rows, columns, _ = window = self._window(self.image)
        images = x.reshape(-1, rows.size, columns.size, 1)
        kernels = weights.reshape(-1, rows.kernel, columns.kernel, self.filters)
        return Node(Op.CONVOLVE, (images, kernels), window).ravel()


def _pools(node: object) -> list[Pool]:
    parts = node.function.parts() if isinstance(node, Mechanism) else ()
    return [part for part in parts if isinstance(part, Pool)]


def _convolutions(ports: Iterable[Port]) -> list[ConvolutionProjection]:
    links = (link for port in ports for link in port.links)
    return [link for link in links if isinstance(link, ConvolutionProjection)]


def _image_from(port: OutputPort) -> Shape | None:
    """What a port sends, by the last pooling in its mechanism or else the convolution before."""
    makers = _pools(port.owner)[-1:] or _convolutions(port.owner.input_ports)
    images = {maker.output_image for maker in makers}
    return images.pop() if len(images) == 1 else None


def flattened(what: object, ports: Sequence[Port], data: Any) -> Any:
    """Data for a port, with each trial made flat if it has the shape of the port's image."""
    if len(ports) != 1:
        return data
    node, is_input = ports[0].owner, isinstance(ports[0], InputPort)
    if is_input:
        takers = _pools(node)[:1] or _convolutions(node.output_ports)
        images = [taker.image for taker in takers]
    else:
        images = [*filter(None, [_image_from(ports[0])])]  # type: ignore[arg-type]
    if not (images := [image for image in images if math.prod(image) == ports[0].width]):
        return data
    if not hasattr(data, "reshape"):
        if hasattr(data, "iloc"):
            return data
        data = checks.real_array(what, data, error=DataError)
    shape, image = tuple(data.shape), images[0]
    sample = shape if math.prod(shape) == ports[0].width else shape[1:]
    if math.prod(sample) != ports[0].width or sample[-1:] in ((), (ports[0].width,)):
        return data
    given, wanted = ([n for n in sizes if n > 1] for sizes in (sample, image))
    if given != wanted and sorted(given) == sorted(wanted):
        raise DataError(
            f"{what} are images of {sample}, but must be of {image}, with the channels first; "
            "move that axis with np.moveaxis(images, -1, 1)"
        )
    return data.reshape(-1, ports[0].width)
