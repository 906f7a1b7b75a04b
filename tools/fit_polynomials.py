"""Print the coefficients of the Chebyshev fits in ``ranvier.ir.approximations``."""

import mpmath

mpmath.mp.dps = 60


def exp_tail(r):
    """(exp(r) - 1 - r) / (r * r)."""
    return mpmath.hyp1f1(1, 3, r) / 2


def near(square):
    """erf(x) / x, as a function of x * x."""
    x = mpmath.sqrt(square)
    return mpmath.erf(x) / x


def far(t):
    """erfc(x) * exp(x * x), as a function of t = (x - 2) / (x + 2)."""
    x = 2 * (1 + t) / (1 - t)
    return mpmath.erfc(x) * mpmath.exp(x * x)


for precision, limit, counts in [("float64", 6, (10, 12, 16)), ("float32", 4, (5, 7, 7))]:
    intervals = {
        exp_tail: [-mpmath.log(2) / 2, mpmath.log(2) / 2],
        near: [0, 1],
        far: [mpmath.mpf(-1) / 3, mpmath.mpf(limit - 2) / (limit + 2)],
    }
    for (function, interval), terms in zip(intervals.items(), counts, strict=True):
        coefficients, error = mpmath.chebyfit(function, interval, terms, error=True)
        print(f"{precision} {function.__name__}, within {float(error):.1e}:")
        print(tuple(float(c) for c in reversed(coefficients)))
