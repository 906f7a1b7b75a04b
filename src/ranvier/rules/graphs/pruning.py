"""Remove the branches that inlining has decided.

A function such as ``torch.norm`` chooses among many operators by which of its arguments are None
or some word. Once it is inlined those are constants, and only one choice has to be runnable.
"""

from dataclasses import replace

from ranvier.rules.graphs.graph import Block, Node, Value
from ranvier.rules.graphs.types import BOOL, NONE, STR, fits


class _Pruner:
    def __init__(self) -> None:
        self.constants: dict[Value, object] = {}
        self.decided: dict[Value, bool] = {}
        self.replaced: dict[Value, Value] = {}

    def block(self, block: Block) -> Block:
        nodes = [kept for node in block.nodes for kept in self._node(node)]
        return Block(block.inputs, nodes, self._current(block.outputs))

    def _current(self, values: list[Value]) -> list[Value]:
        return [self.replaced.get(value, value) for value in values]

    def _node(self, node: Node) -> list[Node]:
        node = replace(node, inputs=self._current(node.inputs))
        if (chosen := self._chosen_block(node)) is not None:
            chosen = self.block(chosen)
            for output, value in zip(node.outputs, chosen.outputs, strict=True):
                self.replaced[output] = value
                if value.type == BOOL and isinstance(flag := self.constants.get(value), int):
                    self.decided[value] = bool(flag)
            return chosen.nodes
        if len(node.outputs) == 1:
            self._learn_from(node, node.outputs[0])
        return [replace(node, blocks=[self.block(block) for block in node.blocks])]

    def _chosen_block(self, node: Node) -> Block | None:
        if node.kind != "prim::If" or (len(node.inputs), len(node.blocks)) != (1, 2):
            return None
        if node.inputs[0] not in self.decided:
            return None
        block = node.blocks[0 if self.decided[node.inputs[0]] else 1]
        return None if block.inputs or len(block.outputs) != len(node.outputs) else block

    def _learn_from(self, node: Node, output: Value) -> None:
        types = [value.type for value in node.inputs]
        if node.kind == "prim::Constant":
            self.constants[output] = node.attributes.get("value")
        elif node.kind in ("aten::__is__", "aten::__isnot__") and types[1:] == [NONE]:
            if types[0] == NONE or not fits(NONE, types[0]):
                self.decided[output] = (types[0] == NONE) == (node.kind == "aten::__is__")
        elif node.kind in ("aten::eq", "aten::ne") and types == [STR, STR]:
            left, right = map(self.constants.get, node.inputs)
            if isinstance(left, str) and isinstance(right, str):
                self.decided[output] = (left == right) == (node.kind == "aten::eq")


def pruned(root: Block) -> Block:
    """The block with only the chosen side of each test that constants and types decide."""
    return _Pruner().block(root)
