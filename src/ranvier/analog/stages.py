"""Cut the formula of a random effect, so that what all reads of a weight share is found once."""

from collections.abc import Sequence

from torch import Tensor

from ranvier import ir
from ranvier.analog.kernel import in_blocks, load
from ranvier.ir import Node, Op, Program
from ranvier.ir.control import close
from ranvier.ir.ops import ELEMENTWISE
from ranvier.ir.simplify import erase_marks, simplify


class Stages:
    """A program of a weight and its draws, in three parts. Each takes one row for each sample.

    The first needs no fresh draw. The second works element by element, on the fresh draws. The
    third is what is left: the sums and peaks of noisy values, and all that follows them.
    """

    def __init__(self, program: Program, lasts: Sequence[bool]) -> None:
        program = simplify(erase_marks(program))
        (x, *draws), used = program.inputs, set(program.nodes)
        self.lasting = [number for number, is_lasting in enumerate(lasts) if is_lasting]
        self.fresh = [n for n, draw in enumerate(draws) if not lasts[n] and draw in used]
        (rest,), shared = close([draws[number] for number in self.fresh], program.outputs)
        self._first = load(Program([x, *(draws[number] for number in self.lasting)], shared))
        noisy = _elementwise_front(rest, len(self.fresh))
        # Blocks are cut from flat tensors, where a value for each row would not line up.
        has_rows = any(node.size not in (1, x.size) for node in shared)
        noisy = [] if has_rows else noisy
        given = [ir.placeholder(node.type) for node in noisy]
        outputs = ir.substitute(rest.outputs, dict(zip(noisy, given, strict=True)))
        self._second = load(Program(rest.inputs, noisy)) if noisy else None
        self._third = load(Program([*rest.inputs, *given], outputs))

    def shared(self, x: Tensor, lasting: Sequence[Tensor]) -> list[Tensor]:
        """What every read of a weight starts from."""
        return self._first(x, *lasting)

    def read(self, shared: Sequence[Tensor], fresh: Sequence[Tensor]) -> Tensor:
        """The result of one read."""
        noisy = [] if self._second is None else in_blocks(self._second, *fresh, *shared)
        return self._third(*fresh, *shared, *noisy)[0]


def _elementwise_front(program: Program, count: int) -> list[Node]:
    """The last nodes that follow from the first inputs with no reduction in between."""
    inside = set(program.inputs[:count])
    after: set[Node] = set()
    for node in program.nodes:
        is_noisy = not inside.isdisjoint(node.args)
        if not after.isdisjoint(node.args) or (is_noisy and node.op not in ELEMENTWISE):
            after.add(node)
        elif is_noisy:
            inside.add(node)
    needed = [
        *(arg for node in program.nodes if node in after for arg in node.args),
        *program.outputs,
    ]
    return [node for node in dict.fromkeys(needed) if node in inside and node.op is not Op.INPUT]
