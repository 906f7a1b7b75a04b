"""A transformed weight as code outside its layer gets it: read transformed, written as stored."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from ranvier import checks

_VIEWS = frozenset((
    "__getitem__", "chunk", "detach", "diagonal", "flatten", "narrow", "permute", "reshape",
    "select", "split", "squeeze", "t", "transpose", "unbind", "unsqueeze", "view", "view_as",
))  # fmt: skip
_STORED = frozenset((
    "__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__ipow__",
    "register_hook", "register_post_accumulate_grad_hook",
))  # fmt: skip
_PRODUCTS = frozenset((
    "linear", "bilinear", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d",
    "conv_transpose3d", "matmul", "__matmul__", "__rmatmul__", "mm", "mv", "bmm", "addmm",
    "einsum", "tensordot", "multi_head_attention_forward",
))  # fmt: skip


def _of_stored(name: str) -> Any:
    return property(
        lambda reading: getattr(reading.stored, name),
        lambda reading, value: setattr(reading.stored, name, _plain(value)),
    )


def _view(name: str) -> Any:
    def get(reading: "Reading") -> "Reading":
        return reading.viewed(lambda tensor: getattr(tensor, name))  # type: ignore[no-any-return]

    return property(get, _of_stored(name).fset)


class Reading(nn.Parameter):
    """A weight as its transformation gave it. Edits in place, and ``grad``, are the stored one's.

    So ``nn.init``, ``weight.data`` and ``weight[0] = ...`` work as they do on a plain layer.
    """

    value: Tensor
    stored: Tensor
    bypassed: str | None
    """The layer whose effects on signals a product with this weight would miss."""

    grad, requires_grad = _of_stored("grad"), _of_stored("requires_grad")
    data, T, mT = _view("data"), _view("T"), _view("mT")  # noqa: N815

    @classmethod
    def of(cls, value: Tensor, stored: Tensor, bypassed: str | None) -> "Reading":
        """The reading ``value`` of the weight ``stored``."""
        reading = value.as_subclass(cls)
        reading.value, reading.stored, reading.bypassed = value, stored, bypassed
        return reading

    def viewed(self, view: Callable[[Tensor], Any]) -> Any:
        """A view, or several, through which the stored weight can be edited."""
        value, stored = view(self.value), view(self.stored)
        if isinstance(value, Tensor):
            return self.of(value, stored, self.bypassed)
        return tuple(self.of(*pair, self.bypassed) for pair in zip(value, stored, strict=True))

    @classmethod
    def __torch_function__(
        cls, func: Any, types: object, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if isinstance(kwargs.get("out"), Reading):
            kwargs["out"] = kwargs["out"].stored
        if name in _STORED or (name.endswith("_") and not name.endswith("__")):
            if args:
                args = (tree_map_only(Reading, lambda x: x.stored, args[0]), *args[1:])
            elif isinstance(kwargs.get("tensor"), Reading):  # As nn.init passes it on.
                kwargs["tensor"] = kwargs["tensor"].stored
        elif name in _VIEWS and args and isinstance(args[0], Reading):
            rest, options = _plain((args[1:], kwargs))
            return args[0].viewed(lambda tensor: func(tensor, *rest, **options))
        elif name in _PRODUCTS and (layer := _bypassed((args, kwargs))):
            checks.warn(
                f"the weights of {layer} are multiplied outside its forward pass, so the signals "
                "of that product stay ideal; call the layer instead"
            )
        return func(*_plain(args), **_plain(kwargs))

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.value)

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.value.detach().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.value.detach().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


def _plain(tree: Any) -> Any:
    return tree_map_only(Reading, lambda reading: reading.value, tree)


def _bypassed(operands: object) -> str | None:
    """A layer whose weights are among the operands of a product with a signal."""
    tensors = [x for x in tree_leaves(operands) if isinstance(x, torch.Tensor)]
    readings = [x for x in tensors if isinstance(x, Reading)]
    if len(readings) == len(tensors):
        return None
    return next((x.bypassed for x in readings if x.bypassed), None)
