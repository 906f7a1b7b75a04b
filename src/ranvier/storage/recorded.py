"""A user's own subclass of ``Function``, as the programs that its methods gave."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ranvier import ir
from ranvier.component import Parameter, Scope, Slot
from ranvier.errors import FileError, TraceError
from ranvier.functions.base import Function
from ranvier.functions.distributions import Distribution
from ranvier.ir import Kind, Node, Program, Type

METHODS = APPLY, APPLY_TO_PORTS, LOGITS = "apply", "apply_to_ports", "logits"

_KEY = Type((), Kind.INT)


class Recording(NamedTuple):
    """One method for one set of types. It takes random keys, parameters and then variables."""

    method: str
    is_learning: bool
    parameters: tuple[str, ...]
    """The parameters that are inputs. The others were constants, at their defaults."""
    program: Program


def call(function: Function, method: str, variables: Sequence[Node], scope: Scope) -> list[Node]:
    """The results of any of a function's methods, as a list."""
    if method == APPLY:
        return [function.apply(variables[0], scope)]
    return list(getattr(function, method)(variables, scope) or ())


def _keys(scope: Scope) -> list[Node]:
    return [scope.seed, scope.position, scope.place]


def recordings(
    function: Function, method: str, variables: Sequence[Node], scopes: Sequence[Scope]
) -> list[Recording]:
    """What a method does in some scopes and, if it can, with every parameter as an input."""
    found = []
    for scope in scopes:
        values = scope.parameters(function)
        varying = {name: x.type for name, x in values.items() if isinstance(x, Node)}
        every = {name: ir.as_node(x * 1.0).type for name, x in values.items()}
        for name in (method, LOGITS) if method == APPLY_TO_PORTS else (method,):
            found.append(_record(function, name, variables, scope.is_learning, varying))
            # This lets a parameter leave its default later. A formula may need it as a number.
            with suppress(TraceError):
                found.append(_record(function, name, variables, scope.is_learning, every))
    return [recording for recording in dict.fromkeys(found) if recording.program.outputs]


def _record(
    function: Function,
    method: str,
    variables: Sequence[Node],
    is_learning: bool,
    types: Mapping[str, Type],
) -> Recording:
    scope = Scope(is_learning=is_learning)
    scope.seed, scope.position, scope.place = (ir.placeholder(_KEY) for _ in range(3))
    parameters = {Slot(function, name): ir.placeholder(of) for name, of in types.items()}
    scope.modulators = {slot: [lambda *_, x=x: x] for slot, x in parameters.items()}
    inputs = [ir.placeholder(x.type) for x in variables]
    outputs = call(function, method, inputs, scope)
    if scope.written or scope.inputs.keys() - parameters.keys():
        raise FileError(
            f"{function!r} keeps state or reads other components, so it cannot be stored as a "
            "formula; register its class with ranvier.storable"
        )
    program = Program([*_keys(scope), *parameters.values(), *inputs], outputs)
    return Recording(method, is_learning, tuple(types), program)


class RecordedFunction(Function):
    """What a function of the user's own class becomes in a checkpoint. It keeps its parameters."""

    def __init__(
        self, name: str, specs: Mapping[str, Parameter], recordings: Sequence[Recording]
    ) -> None:
        super().__init__()
        self.name, self.specs, self.recordings = name, dict(specs), list(recordings)
        for key, spec in self.specs.items():
            spec.name = key

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("specs", ()):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return self.handle(name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self).get("specs", ()):
            self.assign(name, value)
        else:
            super().__setattr__(name, value)

    def apply(self, x: Node, scope: Scope) -> Node:
        """The recorded result for a tensor."""
        return self._replay(APPLY, [x], scope)[0]

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """The recorded value for some ports."""
        return self._replay(APPLY_TO_PORTS, ports, scope)

    def logits(self, ports: Sequence[Node], scope: Scope) -> list[Node] | None:
        """The recorded logits, if the function had any."""
        has_logits = any(recording.method == LOGITS for recording in self.recordings)
        return self._replay(LOGITS, ports, scope) if has_logits else None

    def _replay(self, method: str, variables: Sequence[Node], scope: Scope) -> list[Node]:
        values = scope.parameters(self)
        varying = {name for name, value in values.items() if isinstance(value, Node)}
        for recording in sorted(self.recordings, key=lambda found: len(found.parameters)):
            if recording[:2] == (method, scope.is_learning) and varying <= {*recording.parameters}:
                parameters = [ir.cast(values[name], Kind.FLOAT) for name in recording.parameters]
                args = [*_keys(scope), *parameters, *variables]
                if [x.type for x in args] == [x.type for x in recording.program.inputs]:
                    return recording.program(*args)
        raise TraceError(
            f"{self!r} was restored without its Python code, and was never traced for the shapes "
            f"{[x.shape for x in variables]} with these parameters; assign the function again"
        )


class RecordedDistribution(RecordedFunction, Distribution):
    """The same for a distribution of noise."""
