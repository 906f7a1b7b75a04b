"""Trace a torch module with torch.fx. Analog layers are known by their methods, not their types."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from torch import fx, nn

from ranvier.errors import RanvierError, TraceError

_ROOT = "module"
_REFUSAL = "from_torch cannot take"

AUGMENTED = (operator.iadd, operator.isub, operator.imul, operator.itruediv, operator.ipow)


def label(path: str) -> str:
    """What a path in the traced graph is called in the user's module."""
    return path.removeprefix(_ROOT).removeprefix(".")


def refusal(what: str, reason: object) -> TraceError:
    """The error for a part of a module that has no counterpart in a composition."""
    return TraceError(f"{_REFUSAL} {what}: {reason}")


def described(path: str, module: nn.Module) -> str:
    """A layer, for a message."""
    kind = type(module).__name__
    return f"the layer {label(path)!r} ({kind})" if label(path) else f"the module ({kind})"


def has_own_hooks(module: nn.Module) -> bool:
    """Whether a module has any hooks but those that run its analog effects."""
    hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
    hooks += [*module._backward_pre_hooks.values(), *module._backward_hooks.values()]
    return not all(getattr(hook, "is_analog", False) for hook in hooks)


def _is_analog(module: nn.Module) -> bool:
    return hasattr(module, "as_function") or hasattr(module, "transformation_of")


def _forward_of(module: Any, forward: Callable[..., Any]) -> Callable[..., Any]:
    """What to trace for a module. An analog chain is walked here, past its own bookkeeping."""
    stages = module.stages() if _is_analog(module) and hasattr(module, "stages") else None
    if stages is None or has_own_hooks(module):
        return forward
    return lambda x: functools.reduce(lambda signal, stage: stage(signal), stages, x)


class _Holder(nn.Module):
    """Makes the user's module a layer like any other, and takes the constants that fx stores."""

    def __init__(self, module: nn.Module, count: int) -> None:
        super().__init__()
        self.add_module(_ROOT, module)
        self.count = count

    def forward(self, inputs: Any) -> Any:
        return getattr(self, _ROOT)(*[inputs[position] for position in range(self.count)])


def _recording(operation: Callable[..., Any]) -> Callable[[fx.Proxy, Any], Any]:
    return lambda x, other: x.tracer.create_proxy("call_function", operation, (x, other), {})


class _Proxy(fx.Proxy):
    """Records ``x *= y`` as it is, which fx's own proxy takes for ``x = x * y``."""

    __iadd__, __isub__, __imul__, __itruediv__, __ipow__ = map(_recording, AUGMENTED)


class _Tracer(fx.Tracer):
    proxy_buffer_attributes = True

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        if _is_analog(m):
            return not hasattr(m, "stages")
        return super().is_leaf_module(m, module_qualified_name)

    def call_module(
        self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: dict[str, Any]
    ) -> Any:
        try:
            return super().call_module(m, _forward_of(m, forward), args, kwargs)
        except Exception as error:
            if isinstance(error, TraceError) and str(error).startswith(_REFUSAL):
                raise
            paths = [path for path, module in self.root.named_modules() if module is m]
            reason = f"torch.fx cannot trace it ({type(error).__name__}: {error})"
            what = described(paths[0] if paths else "", m)
            raise refusal(what, error if isinstance(error, RanvierError) else reason) from error


@contextlib.contextmanager
def _intercepting(module: nn.Module) -> Iterator[None]:
    """Let fx see the calls of analog layers, which have a ``__call__`` of their own.

    For a while this changes their classes, just as fx changes ``nn.Module`` while it traces.
    """
    kinds = {
        kind
        for part in module.modules()
        if _is_analog(part)
        for kind in type(part).__mro__
        if kind is not nn.Module and issubclass(kind, nn.Module) and "__call__" in vars(kind)
    }
    with contextlib.ExitStack() as undo:
        for kind in kinds:
            undo.callback(setattr, kind, "__call__", vars(kind)["__call__"])
            setattr(kind, "__call__", _visible(vars(kind)["__call__"]))  # noqa: B010
        yield


def _visible(own_call: Callable[..., Any]) -> Callable[..., Any]:
    def call(layer: nn.Module, *args: Any, **kwargs: Any) -> Any:
        is_traced = any(isinstance(arg, fx.Proxy) for arg in (*args, *kwargs.values()))
        return (nn.Module.__call__ if is_traced else own_call)(layer, *args, **kwargs)

    return call


def trace(module: nn.Module, count: int) -> tuple[nn.Module, fx.Graph]:
    """The graph of a module of some inputs while it trains, and the root of its paths."""
    # Analog noise keeps its mode apart, since the effects on weights are always in eval.
    modes = [
        (part, name, getattr(part, name))
        for part in module.modules()
        for name in ("training", "is_learning")
        if hasattr(part, name)
    ]
    traces = []
    try:
        for is_training in (True, False):
            module.train(is_training)
            holder = _Holder(module, count)
            with _intercepting(module):
                traces.append((holder, _Tracer().trace(holder)))
    finally:
        for part, name, mode in modes:
            setattr(part, name, mode)
    (holder, training), (_, evaluating) = traces
    what = described("", module)
    if list(map(_outline, training.nodes)) != list(map(_outline, evaluating.nodes)):
        raise refusal(
            what, "apart from dropout, it computes one thing in train() and one in eval()"
        )
    if any(node.kwargs.get("training") for node in evaluating.nodes):
        raise refusal(what, "it drops units in eval() too; pass training=self.training to dropout")
    return holder, training


def _outline(node: fx.Node) -> str:
    options = {key: value for key, value in node.kwargs.items() if key != "training"}
    return f"{node.op} {node.target} {node.args} {options}"
