"""The closed set of ops, and the types of the values that they pass."""

from enum import StrEnum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

ANY = -1
"""A leading extent known only at run time: the patterns in a data set, or the steps in a call."""


class Kind(StrEnum):
    """What a tensor holds. The width of ``FLOAT`` is chosen when a program is compiled."""

    BOOL = auto()
    INT = auto()
    FLOAT = auto()
    TUPLE = auto()

    def dtype(self, precision: str = "float64") -> np.dtype[Any]:
        """The NumPy type that stores this kind."""
        return np.dtype({Kind.BOOL: "bool", Kind.INT: "int64", Kind.FLOAT: precision}[self])


class Type(NamedTuple):
    """The shape and kind of a value."""

    shape: Shape = ()
    kind: Kind = Kind.FLOAT

    def __str__(self) -> str:
        return f"{self.kind}[{', '.join('?' if n == ANY else str(n) for n in self.shape)}]"


class Op(StrEnum):
    """An operation. A comment gives its arguments, then its attribute after a semicolon."""

    INPUT = auto()  # ; (position or unique token, type)
    CONST = auto()  # ; (bytes, type)

    NEG = auto()
    ABS = auto()
    SQRT = auto()
    EXP = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG1P = auto()
    TANH = auto()
    LOGISTIC = auto()
    ERF = auto()
    SIN = auto()
    COS = auto()
    ATAN = auto()
    FLOOR = auto()
    ROUND = auto()  # ties go to even
    TWO_TO = auto()  # 2 ** n, for a whole n whose result is a normal number
    EXPONENT = auto()  # floor(log2(x)), for a positive normal x

    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    POW = auto()
    MAX = auto()  # NaN wins, as in NumPy
    MIN = auto()
    LT = auto()
    LE = auto()
    EQ = auto()
    NE = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHIFT = auto()  # right, keeping the sign, by the low six bits of the count
    WHERE = auto()
    CAST = auto()  # ; kind. A float that becomes an int must be within its range
    RANDOM = auto()  # key, counter: 64 random bits
    UNIFORM = auto()  # random bits: a float strictly between 0 and 1

    RESHAPE = auto()  # ; shape
    TRANSPOSE = auto()  # ; order of axes
    BROADCAST = auto()  # ; shape
    SLICE = auto()  # ; (axis, start, stop)
    CONCAT = auto()  # ; axis
    REDUCE = auto()  # ; (ADD, MAX or MIN, axis). The axis stays, with extent 1
    MATMUL = auto()  # two matrices
    # Images are (channels, rows, columns, batch), and kernels (channels, rows, columns, filters).
    CONVOLVE = auto()  # images, kernels; Window. The kernels are not flipped
    CONVOLVE_BACK = auto()  # results, kernels; Window: the transpose that gives images
    CORRELATE = auto()  # images, results; Window: the transpose that gives kernels
    GATHER = auto()  # table, indices. Indices are clamped to the table's rows
    SCATTER = auto()  # table, index, row: the table with one row replaced
    SCATTER_ADD = auto()  # table, indices, rows

    STOP_GRADIENT = auto()
    CUSTOM_GRADIENT = auto()  # value, *inputs, *captured. Body: (gradient, *arguments) -> gradients
    SCAN = auto()  # *carries, *sequences, *captured; Scan. Body: the same -> (*carries, *rows)
    WHILE = auto()  # go_on, *carries, *captured; most trips. Body: the same -> (go_on, *carries)
    COND = auto()  # flag, *operands. Bodies: then, else
    FOREIGN = auto()  # ; (function of torch tensors, result types)
    CALLBACK = auto()  # number, flag, *arguments; (Callback, result types). See ``callback``
    RESULT = auto()  # a tuple; position


class Scan(NamedTuple):
    """The attribute of a ``SCAN``: how its arguments divide, and how it walks the sequences."""

    carries: int
    sequences: int
    length: int
    reverse: bool = False


class Span(NamedTuple):
    """How a window slides along one axis of an image, which has zeros ``before`` and ``after``."""

    size: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def padded(self) -> int:
        """The size with the zeros."""
        return self.before + self.size + self.after

    @property
    def positions(self) -> int:
        """How many places the window fits in."""
        return (self.padded - self.dilation * (self.kernel - 1) - 1) // self.stride + 1

    def cells(self, tap: int) -> slice:
        """The cells of the padded axis that one tap of the kernel meets."""
        first = tap * self.dilation
        return slice(first, first + (self.positions - 1) * self.stride + 1, self.stride)


class Window(NamedTuple):
    """The attribute of a convolution. Each of its groups joins its own channels and filters."""

    rows: Span
    columns: Span
    groups: int = 1


UFUNCS: dict[Op, np.ufunc] = {
    Op.NEG: np.negative,
    Op.ABS: np.absolute,
    Op.SQRT: np.sqrt,
    Op.EXP: np.exp,
    Op.EXPM1: np.expm1,
    Op.LOG: np.log,
    Op.LOG1P: np.log1p,
    Op.TANH: np.tanh,
    Op.SIN: np.sin,
    Op.COS: np.cos,
    Op.ATAN: np.arctan,
    Op.FLOOR: np.floor,
    Op.ROUND: np.rint,
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.DIV: np.divide,
    Op.POW: np.power,
    Op.MAX: np.maximum,
    Op.MIN: np.minimum,
    Op.LT: np.less,
    Op.LE: np.less_equal,
    Op.EQ: np.equal,
    Op.NE: np.not_equal,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
}
"""The ops that mean exactly what a NumPy ufunc does."""


class Signature(NamedTuple):
    """How many operands an elementwise op takes, of which one kind, and what it gives."""

    arity: int
    accepts: tuple[Kind, ...]
    gives: Kind | None = None


_FLOAT, _INT = (Kind.FLOAT,), (Kind.INT,)
_NUMBER, _BITS, _ALL = (
    (Kind.INT, Kind.FLOAT),
    (Kind.BOOL, Kind.INT),
    (Kind.BOOL, Kind.INT, Kind.FLOAT),
)

SIGNATURES: dict[Op, Signature] = {
    **dict.fromkeys((Op.NEG, Op.ABS), Signature(1, _NUMBER)),
    **dict.fromkeys((Op.SQRT, Op.EXP, Op.EXPM1, Op.LOG, Op.LOG1P), Signature(1, _FLOAT)),
    **dict.fromkeys((Op.TANH, Op.LOGISTIC, Op.ERF, Op.SIN, Op.COS, Op.ATAN), Signature(1, _FLOAT)),
    **dict.fromkeys((Op.FLOOR, Op.ROUND, Op.TWO_TO, Op.EXPONENT), Signature(1, _FLOAT)),
    **dict.fromkeys((Op.ADD, Op.SUB, Op.MUL, Op.MAX, Op.MIN), Signature(2, _NUMBER)),
    **dict.fromkeys((Op.DIV, Op.POW), Signature(2, _FLOAT)),
    **dict.fromkeys((Op.LT, Op.LE, Op.EQ, Op.NE), Signature(2, _NUMBER, Kind.BOOL)),
    **dict.fromkeys((Op.AND, Op.OR, Op.XOR), Signature(2, _BITS)),
    **dict.fromkeys((Op.SHIFT, Op.RANDOM), Signature(2, _INT)),
    Op.UNIFORM: Signature(1, _INT, Kind.FLOAT),
    Op.WHERE: Signature(3, _ALL),
    Op.CAST: Signature(1, _ALL),
}

ELEMENTWISE = frozenset(SIGNATURES)
"""Ops that work element by element. Their operands broadcast as in NumPy."""

VIEWS = frozenset({Op.RESHAPE, Op.TRANSPOSE, Op.BROADCAST, Op.SLICE})
"""Ops that only change how elements are addressed."""

IMAGES, KERNELS, RESULTS = "images", "kernels", "results"
ROLES = {
    Op.CONVOLVE: (IMAGES, KERNELS, RESULTS),
    Op.CONVOLVE_BACK: (RESULTS, KERNELS, IMAGES),
    Op.CORRELATE: (IMAGES, RESULTS, KERNELS),
}
"""For a convolution and its transposes: what the two operands are, and what they give."""
CONVOLUTIONS = frozenset(ROLES)

MARKS = frozenset({Op.STOP_GRADIENT, Op.CUSTOM_GRADIENT})
"""Ops that give their first argument back, and matter only to the gradient."""

CALLS = frozenset({Op.FOREIGN, Op.CALLBACK})
"""Ops that run code from outside the IR, which can be neither stored nor compiled."""

CONTROL = frozenset({Op.SCAN, Op.WHILE, Op.COND})
