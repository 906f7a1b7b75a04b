"""Read a traced torch module into layers, or say which part of it has no counterpart."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn

from ranvier import checks
from ranvier.composition.bridge import tracing
from ranvier.composition.bridge.activations import MODULES, UnsupportedError
from ranvier.composition.bridge.images import IMAGE_MODULES, ImageBuilder
from ranvier.composition.bridge.operations import Signal, Stored, as_signal
from ranvier.composition.bridge.sketch import Layer, Port, Sketch
from ranvier.composition.bridge.tracing import described, label, refusal
from ranvier.errors import RanvierError
from ranvier.functions.custom import as_function
from ranvier.ir import Shape

_SYNONYMS = {"view": "reshape", "concat": "cat", "mm": "matmul", "truediv": "div"}
_SYNONYMS |= {"iadd": "add", "isub": "sub", "imul": "mul", "itruediv": "div", "ipow": "pow"}
_VIEWS = ("getitem", "chunk", "split")
_LIBRARIES = ("torch", "_operator", "builtins")


def read(module: object, example: Any) -> Sketch:
    """The layers of a module, for inputs shaped like the example."""
    if not isinstance(module, nn.Module):
        raise checks.refuse("the module given to from_torch", "an nn.Module", module)
    examples = example if isinstance(example, tuple) else (example,)
    shapes = [checks.real_array("example_input", item).shape for item in examples]
    if not shapes or not all(shape and all(shape[1:] or shape) for shape in shapes):
        raise checks.refuse("example_input", "a batch of (samples, units), or a tuple", example)
    root, graph = tracing.trace(module, len(shapes))
    return _Reader(root, [shape[1:] or shape for shape in shapes]).read(graph)


class _Reader(ImageBuilder):
    """Interprets a graph, node by node."""

    def __init__(self, root: nn.Module, shapes: Sequence[Shape]) -> None:
        super().__init__()
        self.root, self.inputs = root, []
        for position, shape in enumerate(shapes):
            self.name = f"input {position}" if len(shapes) > 1 else "input"
            self.inputs.append(self.layer([Port(math.prod(shape))], shape))

    def read(self, graph: fx.Graph) -> Sketch:
        values: dict[fx.Node, Any] = {}
        memories: dict[fx.Node, fx.Node] = {}
        """For each node, the one that made the tensor of which it is a view."""
        for node in graph.nodes:
            args: Any = fx.node.map_arg(node.args, values.__getitem__)
            options: Any = dict(fx.node.map_arg(node.kwargs, values.__getitem__))
            self.name = label(node.target) or "layer" if node.op == "call_module" else node.name
            applied = len(args[0].layer.functions) if args and isinstance(args[0], Signal) else 0
            try:
                if node.op == "output":
                    return self._finished(args[0])
                is_in_place = self._is_in_place(node) and isinstance(args[0], Signal)
                if is_in_place:
                    self._refuse_other_views(node, values, memories)
                value = values[node] = self._evaluate(node, args, options)
            except (UnsupportedError, RanvierError) as error:
                raise refusal(self._describe(node), error) from None
            readers = len(node.users)
            is_view = str(getattr(node.target, "__name__", node.target)) in _VIEWS
            is_view = is_view and node.args[0].op != "placeholder"
            source = node.all_input_nodes[0] if node.all_input_nodes else node
            is_same = isinstance(value, Signal) and value.layer is _layer_of(values.get(source))
            memories[node] = node
            if is_in_place or is_view or (is_same and len(value.layer.functions) == applied):
                memories[node] = memories[source]
            if is_in_place:
                self._overwrite(values, args[0], value)
                readers += len(node.args[0].users) - 1
            if isinstance(value, Signal) and (readers > 1 or _is_read_twice(node)):
                value.layer.is_sealed = True
        raise AssertionError("every fx graph ends with its output")

    def _is_in_place(self, node: fx.Node) -> bool:
        if node.op == "call_module":
            return bool(getattr(self.root.get_submodule(str(node.target)), "inplace", False))
        return node.target in tracing.AUGMENTED or bool(node.kwargs.get("inplace"))

    @staticmethod
    def _refuse_other_views(
        node: fx.Node, values: dict[fx.Node, Any], memories: dict[fx.Node, fx.Node]
    ) -> None:
        """A write reaches the whole of one layer, so no other part of its tensor may be read."""
        target = node.all_input_nodes[0]
        for other, value in values.items():
            is_read = any(user is not node and user not in values for user in other.users)
            is_apart = _layer_of(value) is not values[target].layer
            is_tensor = isinstance(value, Signal)
            if is_tensor and is_read and is_apart and memories[other] is memories[target]:
                raise UnsupportedError(
                    "it changes a tensor in place while a slice of it, or the whole of which it is "
                    "a slice, is still read; make a new tensor, and join the parts with torch.cat"
                )

    @staticmethod
    def _overwrite(values: dict[fx.Node, Any], old: Signal, new: Signal) -> None:
        """Whatever reads a tensor after an in-place function gets the function's result."""
        for node, value in values.items():
            if isinstance(value, Signal) and value.layer is old.layer:
                values[node] = value._replace(layer=new.layer)

    def _describe(self, node: fx.Node) -> str:
        if node.op == "call_module":
            return described(str(node.target), self.root.get_submodule(str(node.target)))
        if node.op == "output":
            return "the module's result"
        name = str(getattr(node.target, "__name__", node.target))
        path, _ = list(node.meta.get("nn_module_stack", {}).values() or [("", None)])[-1]
        return f"{label(name)!r}" + (f" in the layer {label(path)!r}" if label(path) else "")

    def _evaluate(self, node: fx.Node, args: Sequence[Any], options: dict[str, Any]) -> Any:
        target = node.target
        if node.op == "placeholder":
            return tuple(self.inputs)
        if node.op == "get_attr":
            tensor: Any = functools.reduce(getattr, str(target).split("."), self.root)
            return _stored(label(str(target)), tensor)
        if node.op == "call_module":
            given = [*args, *options.values()]
            if len(given) != 1:
                raise UnsupportedError(f"it is given {len(given)} arguments, and not one")
            return self._module(label(str(target)), self.root.get_submodule(str(target)), *given)
        if not isinstance(target, str):
            is_torch = str(target.__module__).partition(".")[0] in _LIBRARIES
            target = target.__name__ if is_torch else ""
        options.pop("inplace", None)
        return self.call(_SYNONYMS.get(target, target), args, options)

    def _module(self, path: str, module: Any, x: Any) -> Any:
        if tracing.has_own_hooks(module):
            raise UnsupportedError("it has hooks, which a composition would not run")
        if type(module) in (nn.Linear, nn.Conv1d, nn.Conv2d) or hasattr(
            module, "transformation_of"
        ):
            return self._linear(path, module, x)
        if hasattr(module, "as_function"):
            if any(getattr(part, "mixes_samples", False) for part in module.modules()):
                raise UnsupportedError("it mixes the samples of a batch, which a mechanism cannot")
            return self.apply(as_signal(x), as_function("a layer", module))
        if type(module) is nn.LayerNorm:
            options = _tensors(path, module, "weight", "bias") | {"eps": module.eps}
            return self.call("layer_norm", [x, module.normalized_shape], options)
        if type(module) in (nn.BatchNorm1d, nn.BatchNorm2d):
            options = _tensors(path, module, "running_mean", "running_var", "weight", "bias")
            return self.call(
                "batch_norm", [x], options | {"training": module.training, "eps": module.eps}
            )
        if type(module) is nn.Unflatten:
            return self.call("unflatten", [x, module.dim, module.unflattened_size], {})
        name, *attributes = (MODULES | IMAGE_MODULES).get(type(module), ("",))
        return self.call(name, [x], {key: getattr(module, key) for key in attributes})

    def _linear(self, path: str, module: Any, x: Any) -> Any:
        """A linear layer or a convolution, with any analog effects around it and on its weights."""
        if getattr(module, "backward_function", None) is not None:
            raise UnsupportedError(
                "it has a backward pass of its own, which a projection cannot follow; "
                "MappingProjection(backward_matrix=...) gives one fixed feedback"
            )
        if (before := getattr(module, "analog_input", None)) is not None:
            x = self._module(path, before, x)
        stored = {key: x for key, x in _tensors(path, module, "weight", "bias").items() if x}
        if isinstance(module, nn.Conv1d | nn.Conv2d):
            y = self._convolution(module, x, stored)
        else:
            y = self.call("linear", [x, *stored.values()], {})
        if hasattr(module, "transformation_of"):
            for key, link in zip(stored, y.layer.ports[0].links, strict=False):
                link.options["transformation"] = module.transformation_of(key)
        after = getattr(module, "analog_output", None)
        return y if after is None else self._module(path, after, y)

    def _convolution(self, module: Any, x: Any, stored: dict[str, Any]) -> Signal:
        if module.padding_mode != "zeros":
            raise UnsupportedError(f"its padding_mode is {module.padding_mode!r}, and not 'zeros'")
        options = {key: getattr(module, key) for key in ("stride", "padding", "dilation", "groups")}
        is_analog = "bias" in stored and hasattr(module, "transformation_of")
        is_apart = is_analog and module.transformation_of("bias") is not None
        axes = len(module.kernel_size)
        return self.convolve(axes, x, **stored, **options, is_bias_apart=is_apart)

    def _finished(self, result: Any) -> Sketch:
        results = list(result.values()) if isinstance(result, dict) else result
        is_several = isinstance(results, list | tuple) and not isinstance(results, Signal | Stored)
        inputs = [x.layer for x in self.inputs]
        outputs: list[Layer] = []
        for x in map(as_signal, results if is_several else [result]):
            outputs.append(self.relay(x).layer if x.layer in (*inputs, *outputs) else x.layer)
        needed = set(outputs)
        for layer in reversed(self.layers):
            needed.update(layer.senders if layer in needed else ())
        for layer in inputs:
            if layer not in needed:
                raise UnsupportedError(f"it does not depend on {layer.name!r}; leave that out")
        dtypes = {tensor.dtype for tensor in self.projections.values()}
        dtype = "float32" if dtypes and torch.float64 not in dtypes else "float64"
        return Sketch([layer for layer in self.layers if layer in needed], outputs, dtype)


def _layer_of(value: object) -> Layer | None:
    return value.layer if isinstance(value, Signal) else None


def _stored(name: str, tensor: Tensor) -> Stored:
    return Stored(name, tensor, checks.finite_array(repr(name), tensor))


def _tensors(path: str, module: Any, *keys: str) -> dict[str, Any]:
    """A layer's tensors as they are stored. An analog layer's attributes are transformed."""
    tensors = {**module._buffers, **module._parameters}
    return {
        key: None
        if tensors.get(key) is None
        else _stored(f"{path}.{key}".lstrip("."), tensors[key])
        for key in keys
    }


def _is_read_twice(node: fx.Node) -> bool:
    reads: list[fx.Node] = []
    for user in node.users:
        fx.node.map_arg((user.args, user.kwargs), reads.append)
    return reads.count(node) > 1
