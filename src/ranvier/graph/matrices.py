"""Ways to say what a projection's weights start as."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks
from ranvier import keywords as kw
from ranvier.component import Once, fresh_seed
from ranvier.errors import SettingError
from ranvier.ir import Array

__all__ = ["OrthogonalMatrix", "get_matrix", "random_matrix"]

MOST_WEIGHTS = 1 << 30
"""The most weights in one projection."""


class Initializer(ABC):
    """The base class of random starting weights. A composition's ``seed`` fixes the draw."""

    @abstractmethod
    def draw(self, rows: int, columns: int, generator: "np.random.Generator") -> Array:
        """Draw a matrix.

        Args:
            rows: The number of units of the sender.
            columns: The number of units of the receiver.
            generator: NumPy's random generator, from which all random numbers must come.
        """

    def __call__(self, sender_size: int, receiver_size: int) -> Array:
        """A fresh matrix."""
        return self.draw(sender_size, receiver_size, np.random.default_rng())


class RandomMatrix(Initializer):
    """An initializer of weights that are uniform over a width of ``range`` around ``center``."""

    center, range = Once[float](), Once[float]()

    def __init__(self, center: float = 0.0, range: float = 1.0) -> None:
        self.center = checks.number("center of RandomMatrix", center)
        self.range = checks.number("range of RandomMatrix", range, 0)

    def draw(self, rows: int, columns: int, generator: "np.random.Generator") -> Array:
        """Uniform weights."""
        return self.center + self.range * (generator.random((rows, columns)) - 0.5)


class _ByVariance(Initializer):
    distribution, gain = Once[str](), Once[float]()

    def __init__(self, distribution: str, gain: float) -> None:
        owner = type(self).__name__
        self.distribution = checks.one_of(
            f"distribution of {owner}", distribution, ("normal", "uniform")
        )
        self.gain = checks.number(f"gain of {owner}", gain, 0)

    @abstractmethod
    def _fan(self, rows: int, columns: int) -> float: ...

    def draw(self, rows: int, columns: int, generator: "np.random.Generator") -> Array:
        """Weights of mean zero, whose variance is the gain over the fan."""
        deviation = math.sqrt(self.gain / self._fan(rows, columns))
        if self.distribution == "normal":
            return generator.normal(0, deviation, (rows, columns))
        return generator.uniform(-1, 1, (rows, columns)) * (math.sqrt(3) * deviation)


class XavierMatrix(_ByVariance):
    """The Xavier, or Glorot, initializer of weights (Glorot and Bengio, 2010).

    Args:
        distribution: "normal" or "uniform". Either has a mean of zero.
        gain: The variance is ``gain * 2 / (rows + columns)``. This is the square of torch's gain.
    """

    def __init__(self, distribution: str = "normal", gain: float = 1.0) -> None:
        super().__init__(distribution, gain)

    def _fan(self, rows: int, columns: int) -> float:
        return (rows + columns) / 2


class KaimingMatrix(_ByVariance):
    """The Kaiming, or He, initializer of weights (He et al., 2015).

    Args:
        distribution: "normal" or "uniform". Either has a mean of zero.
        fan: "in" for the number of sending units, "out" for that of receiving units, or a number.
        gain: The variance is ``gain / fan``. This is the square of torch's gain, so 2 suits a ReLU.
    """

    fan = Once[str | float]()

    def __init__(
        self, distribution: str = "normal", fan: str | float = "in", gain: float = 2.0
    ) -> None:
        super().__init__(distribution, gain)
        what = "fan of KaimingMatrix"
        is_side = isinstance(fan, str)
        self.fan = (
            checks.one_of(what, fan, ("in", "out")) if is_side else checks.number(what, fan, 1e-9)
        )

    def _fan(self, rows: int, columns: int) -> float:
        if isinstance(self.fan, str):
            return rows if self.fan == "in" else columns
        return self.fan


class OrthogonalMatrix(Initializer):
    """An initializer of orthogonal weights (Saxe et al., 2014).

    The rows, or the columns if those are fewer, are orthonormal vectors times ``gain``.
    """

    gain = Once[float]()

    def __init__(self, gain: float = 1.0) -> None:
        self.gain = checks.number("gain of OrthogonalMatrix", gain)

    def draw(self, rows: int, columns: int, generator: "np.random.Generator") -> Array:
        """A uniform draw from all such matrices."""
        q, r = np.linalg.qr(generator.normal(size=(max(rows, columns), min(rows, columns))))
        # The signs that QR chooses would bias the draw.
        weights: Array = self.gain * q * np.where(np.diag(r) < 0, -1, 1)
        return weights if rows >= columns else weights.T.copy()


MatrixSpec: TypeAlias = Array | str | Initializer
MatrixLike: TypeAlias = ArrayLike | Initializer | type[Initializer] | tuple[Any, str] | None
"""An array of (sender, receiver), a keyword, an initializer, or one of those and ``LEARNING``."""

_FILLED: dict[str, Callable[[int, int], Array]] = {
    kw.AUTO_ASSIGN_MATRIX: lambda m, n: np.eye(m) if m == n else np.ones((m, n)),
    kw.FULL_CONNECTIVITY_MATRIX: lambda m, n: np.ones((m, n)),
    kw.HOLLOW_MATRIX: lambda m, n: 1 - np.eye(m),
    kw.IDENTITY_MATRIX: lambda m, n: np.eye(m),
    kw.INVERSE_HOLLOW_MATRIX: lambda m, n: np.eye(m) - 1,
    kw.ZEROS_MATRIX: lambda m, n: np.zeros((m, n)),
}
_SQUARE = (kw.HOLLOW_MATRIX, kw.IDENTITY_MATRIX, kw.INVERSE_HOLLOW_MATRIX)
_DRAWN: dict[str, Callable[[], Initializer]] = {
    kw.KAIMING_MATRIX: KaimingMatrix,
    kw.ORTHOGONAL_MATRIX: OrthogonalMatrix,
    kw.RANDOM_CONNECTIVITY_MATRIX: lambda: RandomMatrix(center=0.5),
    kw.XAVIER_MATRIX: XavierMatrix,
}


def as_spec(what: str, matrix: Any) -> MatrixSpec:
    """A checked matrix, keyword or initializer."""
    match matrix:
        # Such a pair only says that the projection can learn, as every one can unless told not to.
        case tuple(
            (first, str(kw.LEARNING | kw.LEARNING_PROJECTION | kw.LEARNING_SIGNAL | kw.ENABLED))
        ):
            matrix = first
    if matrix is None:
        return kw.AUTO_ASSIGN_MATRIX
    if isinstance(matrix, type) and issubclass(matrix, Initializer):
        matrix = matrix()
    if isinstance(matrix, Initializer):
        return matrix
    if isinstance(matrix, str) and re.search(r"\d", matrix):
        matrix = _from_text(what, matrix)
    if isinstance(matrix, str):
        keyword = checks.one_of(what, matrix, (*_FILLED, *_DRAWN))
        return keyword if keyword in _FILLED else _DRAWN[keyword]()
    array = np.atleast_2d(checks.finite_array(what, matrix))
    if array.ndim != 2:
        raise checks.refuse(
            what, "a 2-d array of (sender, receiver), a keyword or an initializer", matrix
        )
    return array


def _from_text(what: str, text: str) -> list[list[float]]:
    rows = [row.replace(",", " ").split() for row in text.strip("[] ").split(";")]
    try:
        return [[float(number) for number in row] for row in rows]
    except ValueError:
        raise checks.refuse(what, 'a keyword, or numbers as in "1 2; 3 4"', text) from None


def are_same(one: MatrixSpec, other: MatrixSpec) -> bool:
    """Whether two specifications are equal arrays, equal keywords or one initializer."""
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return np.array_equal(one, other)
    return type(one) is type(other) and one == other


def check_fit(what: str, spec: MatrixSpec, shape: tuple[int, int]) -> None:
    """Refuse a specification that cannot give a matrix of this shape."""
    if shape[0] * shape[1] > MOST_WEIGHTS:
        raise SettingError(
            f"{what} would have the shape {shape}; the limit is {MOST_WEIGHTS} weights"
        )
    if isinstance(spec, np.ndarray) and spec.shape != shape:
        hint = "; transpose it" if spec.shape == shape[::-1] else ""
        raise SettingError(
            f"{what} must have the shape {shape}, of (sender, receiver), but has {spec.shape}{hint}"
        )
    is_square = isinstance(spec, str) and spec in _SQUARE
    if is_square and shape[0] != shape[1]:
        raise SettingError(
            f"{what} is {spec}, which is square, but joins {shape[0]} units to {shape[1]}; "
            "use FULL_CONNECTIVITY_MATRIX or an array"
        )


def build(spec: MatrixSpec, shape: tuple[int, int], entropy: tuple[int, ...]) -> Array:
    """The matrix. The entropy fixes a random one."""
    if isinstance(spec, Initializer):
        return spec.draw(*shape, np.random.default_rng(entropy))
    return _FILLED[spec](*shape) if isinstance(spec, str) else spec


def get_matrix(specification: object, inp: int = 1, out: int = 1) -> Array:
    """The array that a matrix keyword, an initializer or another specification stands for.

    Args:
        specification: Anything that a projection's ``matrix`` takes, or one number to fill the
            matrix with. An array, or text such as "1 2; 3 4", keeps its own shape.
        inp: The number of rows.
        out: The number of columns.
    """
    what, shape = "the specification of get_matrix()", _shape("get_matrix()", inp, out)
    spec = as_spec(what, specification)
    if isinstance(spec, np.ndarray):
        is_number = not isinstance(specification, str) and np.ndim(cast(Any, specification)) == 0
        return np.full(shape, spec.item()) if is_number else spec
    check_fit(what, spec, shape)
    return build(spec, shape, (fresh_seed(),))


def random_matrix(
    num_rows: int, num_cols: int, offset: float | str = 0.0, scale: float = 1.0
) -> Array:
    """A matrix of ``(u + offset) * scale``, where each ``u`` is uniform from 0 to 1.

    It draws from NumPy's global generator, so ``np.random.seed`` fixes it. A ``RandomMatrix``
    follows the seed of its composition instead.

    Args:
        num_rows: The number of rows.
        num_cols: The number of columns.
        offset: What is added to each draw. "zero_center" means -0.5.
        scale: What the sum is multiplied by.
    """
    shape = _shape("random_matrix()", num_rows, num_cols)
    is_centered = isinstance(offset, str) and offset.lower() == "zero_center"
    shift = -0.5 if is_centered else checks.number("offset of random_matrix()", offset)
    factor = checks.number("scale of random_matrix()", scale)
    return (np.random.random(shape) + shift) * factor


def _shape(owner: str, rows: object, columns: object) -> tuple[int, int]:
    what = f"each size given to {owner}"
    shape = checks.whole(what, rows), checks.whole(what, columns)
    check_fit(f"the result of {owner}", kw.ZEROS_MATRIX, shape)
    return shape
