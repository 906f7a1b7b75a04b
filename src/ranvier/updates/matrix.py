"""The functions of a matrix that a rule may call. Each is one term of its formula."""

from collections.abc import Sequence
from typing import Any

from ranvier import checks
from ranvier.errors import TraceError
from ranvier.updates.operations import Extent, Settings
from ranvier.updates.shapes import SQUARES, described, is_matrix
from ranvier.updates.tracing import Symbol, position_of

COEFFICIENTS = (3.4445, -4.775, 2.0315)
"""Those of Jordan and others (2024), which ``torch.optim.Muon`` has."""

DEFAULTS: dict[str, dict[str, float]] = {
    "orthogonalize": {"steps": 5, **dict(zip("abc", COEFFICIENTS, strict=True)), "eps": 1e-7},
    "eigenbasis": {},
    "inverse_root": {"degree": 2},
}
"""The fixed numbers of each function, in the order of its ``Settings``."""


def orthogonalize(
    x: Any, steps: int = 5, coefficients: Sequence[float] = COEFFICIENTS, eps: float = 1e-7
) -> Any:
    """Within a rule: the matrix with its singular values brought near to 1, as Muon does.

    Args:
        x: A matrix, such as a gradient or a momentum.
        steps: The number of Newton-Schulz iterations, from 1 to 99.
        coefficients: Each iteration turns a singular value s into ``a*s + b*s**3 + c*s**5``. The
            defaults rise quickly, and then leave it between about 0.7 and 1.2.
        eps: The matrix is first divided by its norm, or by this if that is larger.
    """
    if not isinstance(coefficients, tuple | list) or len(coefficients) != 3:
        raise checks.refuse("coefficients of orthogonalize", "three numbers", coefficients)
    return _applied("orthogonalize", [x], (steps, *coefficients, eps))


def eigenbasis(statistic: Any, previous: Any = 0.0, refresh: Any = True) -> Any:
    """Within a rule: an orthogonal matrix whose columns follow a statistic's eigenvectors.

    A refresh is one round of orthogonal iteration, as in SOAP. Each column stays in its place.

    Args:
        statistic: A symmetric square with no negative eigenvalue, such as ``grad @ grad.T``.
        previous: The last result, kept as state. While that is zero, 20 rounds find a first basis.
        refresh: A flag, such as ``step % 10 == 0``. Where it is off, ``previous`` is given back
            at no cost, unless that is zero.
    """
    return _applied("eigenbasis", [statistic, previous, refresh], ())


def inverse_root(statistic: Any, previous: Any = 0.0, refresh: Any = True, degree: int = 2) -> Any:
    """Within a rule: the matrix power ``statistic ** (-1 / degree)``, which whitens.

    A millionth of the trace is first added to the diagonal, so that the result is always finite.

    Args:
        statistic: A symmetric square with no negative eigenvalue, such as ``grad @ grad.T``.
        previous: The last result, kept as state.
        refresh: A flag, such as ``step % 10 == 0``. Where it is off, ``previous`` is given back
            at no cost, unless that is zero.
        degree: 2 to whiten from one side, or 4 to whiten from both, as Shampoo does.
    """
    return _applied("inverse_root", [statistic, previous, refresh], (degree,))


def settings_of(op: str, extent: int, numbers: Sequence[object]) -> Settings:
    """The checked value of a term."""
    if not (is_matrix(extent) if op == "orthogonalize" else extent in SQUARES):
        wanted = "a matrix" if op == "orthogonalize" else "a square, such as grad @ grad.T"
        raise TraceError(f"{op} takes {wanted}, not a value of {described(extent)}")
    given = dict(zip(DEFAULTS[op], numbers, strict=True))
    found = {name: checks.number(f"{name} of {op}", x) for name, x in given.items()}
    allowed = {
        "steps": ("a whole number from 1 to 99", found.get("steps") in range(1, 100)),
        "eps": ("above 0", found.get("eps", 0) > 0),
        "degree": ("2 or 4", found.get("degree") in (2, 4)),
    }
    for name, (wanted, is_allowed) in allowed.items():
        if name in found and not is_allowed:
            raise checks.refuse(f"{name} of {op}", wanted, given[name])
    return Settings(int(extent), tuple(found.values()))


def _applied(op: str, operands: Sequence[Any], numbers: Sequence[object]) -> Symbol:
    if not isinstance(x := operands[0], Symbol):
        raise TraceError(f"rules.{op} works on the values within a Rule, not on {checks.shown(x)}")
    settings = settings_of(op, x.extent, numbers)
    position = x.builder.add(op, [position_of(x.builder, each) for each in operands], settings)
    return Symbol(x.builder, position, Extent(settings.extent))
