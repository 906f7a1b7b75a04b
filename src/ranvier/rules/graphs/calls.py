"""Write out the calls whose bodies are known, since ``graph_ir`` has only the callee's name.

Those are some functions of torch, and the helpers of learning-to-learn's own optimizers. A helper
is known by its name and its optimizer's class, because another class may give that name any body.
"""

import inspect
import re
from collections.abc import Callable
from dataclasses import replace

from ranvier import checks
from ranvier.errors import GraphIRBuildError
from ranvier.rules.graphs.graph import CALLS, Block, Node, Value, blaming
from ranvier.rules.graphs.types import BOOL, INT, NONE, STR, parse_type

# TorchScript puts these into the names of functions and classes.
_DECORATION = re.compile(r"^__torch__\.|___torch_mangle_\d+\.")


class _Body:
    """The nodes that take the place of one call."""

    def __init__(self, call: Node, module: Value, constants: dict[Value, Node]) -> None:
        self.call, self.module, self._constants = call, module, constants
        self.nodes: list[Node] = []

    def add(self, kind: str, *inputs: Value, gives: str = "Tensor", **attributes: object) -> Value:
        output = Value(f"{self.call.outputs[0].name}.{len(self.nodes)}", parse_type(gives), gives)
        self.nodes.append(Node(kind, self.call.place, list(inputs), [output], attributes))
        return output

    def constant(self, value: float) -> Value:
        return self.add("prim::Constant", gives=type(value).__name__, value=value)

    def known(self, value: Value) -> object:
        """What a constant holds, or None for any other value."""
        node = self._constants.get(value)
        return None if node is None else node.attributes.get("value")


def _norm(
    body: _Body, x: Value, p: Value, dim: Value, keepdim: Value, out: Value, dtype: Value
) -> None:
    _require_none(out)
    if p.type == STR and body.known(p) != "fro":
        raise GraphIRBuildError("the order of its norm must be a number or 'fro'")
    order = body.constant(2) if p.type in (STR, NONE) else p
    body.add("aten::linalg_vector_norm", x, order, _axes(body, dim), keepdim, dtype)


def _normalize(body: _Body, x: Value, p: Value, dim: Value, eps: Value, out: Value) -> None:
    _require_none(out)
    norm = body.add("aten::linalg_vector_norm", x, p, _axes(body, dim), body.constant(True))
    body.add("aten::div", x, body.add("aten::clamp_min", norm, eps))


def _relu(body: _Body, x: Value, inplace: Value) -> None:
    if inplace.type != BOOL or body.known(inplace) is None:
        raise GraphIRBuildError("its argument inplace must be a constant")
    body.add("aten::relu_" if body.known(inplace) else "aten::relu", x)


def _as_matrix(body: _Body, x: Value) -> None:
    body.add("aten::flatten", x, body.constant(1), body.constant(-1))


def _root_mean_square(body: _Body, x: Value) -> None:
    mean = body.add("aten::mean", body.add("aten::mul", x, x))
    eps = body.add("prim::GetAttr", body.module, gives="float", name="eps")
    body.add("aten::sqrt", body.add("aten::add", mean, eps))


def _axes(body: _Body, dim: Value) -> Value:
    return body.add("prim::ListConstruct", dim, gives="List[int]") if dim.type == INT else dim


def _require_none(out: Value) -> None:
    if out.type != NONE:
        raise GraphIRBuildError("it cannot write into out=; use the result of the call")


_Writer = Callable[..., None]

_TORCH: dict[str, _Writer] = {
    "torch.functional.norm": _norm,
    "torch.nn.functional.normalize": _normalize,
    "torch.nn.functional.relu": _relu,
}
_HELPERS: dict[tuple[str, str], _Writer] = {
    ("AdaFactorBackprop", "_reshape_to_matrix"): _as_matrix,
    ("AdaFactorBackprop", "_rms"): _root_mean_square,
}


class _Inliner:
    def __init__(self, root: Block) -> None:
        self.module = root.inputs[0]
        constants = (node for node in root.all_nodes() if node.kind == "prim::Constant")
        self.constants = {output: node for node in constants for output in node.outputs}

    def block(self, block: Block) -> Block:
        return replace(block, nodes=[new for node in block.nodes for new in self._node(node)])

    def _node(self, node: Node) -> list[Node]:
        if node.kind not in CALLS:
            return [replace(node, blocks=list(map(self.block, node.blocks)))]
        writer = self._writer(node)
        if writer is None:
            return [node]
        with blaming(node):
            arguments, wanted = node.inputs[1:], len(inspect.signature(writer).parameters) - 1
            if (len(arguments), len(node.outputs), node.blocks) != (wanted, 1, []):
                found = checks.shown([value.name for value in arguments])
                raise GraphIRBuildError(
                    f"its callee takes {wanted} arguments and gives one result, but it has {found}"
                )
            body = _Body(node, self.module, self.constants)
            writer(body, *arguments)
        body.nodes[-1].outputs = node.outputs
        return body.nodes

    def _writer(self, call: Node) -> _Writer | None:
        callee = call.inputs[0] if call.inputs else None
        optimizer = self.module.spelling.rpartition(".")[2]
        if call.kind == "prim::CallMethod":
            name = str(call.attributes.get("name"))
            return _HELPERS.get((optimizer, name)) if callee is self.module else None
        if callee is None or callee not in self.constants:
            return None
        path = _DECORATION.sub("", callee.spelling)
        return _TORCH.get(path) or _HELPERS.get((optimizer, path.rpartition(".")[2]))


def inlined(root: Block) -> Block:
    """The block with the body of each known callee in the place of its call."""
    return _Inliner(root).block(root) if root.inputs else root
