"""Print the coefficients of the error function in ``ranvier.ir.approximations``."""

import mpmath

mpmath.mp.dps = 60


def near(square):
    """erf(x) / x, as a function of x * x."""
    x = mpmath.sqrt(square)
    return mpmath.erf(x) / x


def far(t):
    """erfc(x) * exp(x * x), as a function of t = (x - 2) / (x + 2)."""
    x = 2 * (1 + t) / (1 - t)
    return mpmath.erfc(x) * mpmath.exp(x * x)


for precision, limit, near_terms, far_terms in [("float64", 6, 12, 16), ("float32", 4, 7, 7)]:
    far_range = [mpmath.mpf(-1) / 3, mpmath.mpf(limit - 2) / (limit + 2)]
    for function, interval, terms in [(near, [0, 1], near_terms), (far, far_range, far_terms)]:
        coefficients, error = mpmath.chebyfit(function, interval, terms, error=True)
        print(f"{precision} {function.__name__}, within {float(error):.1e}:")
        print(tuple(float(c) for c in reversed(coefficients)))
