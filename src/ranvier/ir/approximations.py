"""Elementwise ops written in simpler ones, for the back ends that lack them.

Every formula is free of branches, so it vectorises, and handles NaN, infinities and subnormal
numbers on purpose. ``ULPS`` states how far each may be from the exact result.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ranvier.ir import build
from ranvier.ir.build import Operand, apply, where
from ranvier.ir.control import trace
from ranvier.ir.node import Node, Program
from ranvier.ir.ops import SIGNATURES, Kind, Op, Type

ULPS = {Op.EXP: 2, Op.EXPM1: 3, Op.LOG: 2, Op.LOG1P: 3, Op.TANH: 4, Op.LOGISTIC: 4, Op.ERF: 3}
"""The largest error of each approximation, in units in the last place, in either precision."""


class _Format(NamedTuple):
    """What the formulas need to know about a precision."""

    limits: np.finfo[np.floating]
    log_terms: int
    erf_is_one: float
    exp_tail: tuple[float, ...]  # Chebyshev fits, from tools/fit_polynomials.py
    erf_near: tuple[float, ...]
    erf_far: tuple[float, ...]


_FORMATS = {
    "float64": _Format(
        np.finfo("float64"), log_terms=10, erf_is_one=6.0,
        exp_tail=(
            0.5000000000000001, 0.16666666666666669, 0.041666666666624164, 0.008333333333330065,
            0.0013888888917196719, 0.00019841269863040545, 2.4801521322368692e-05,
            2.7557268480310024e-06, 2.7620075879983367e-07, 2.5100375832561234e-08,
        ),
        erf_near=(
            1.1283791670955126, -0.37612638903183543, 0.11283791670945006, -0.02686617064323777,
            0.0052239776071164225, -0.0008548325975389692, 0.00012055294904839707,
            -1.492473690741966e-05, 1.6447424703317362e-06, -1.6208483801871705e-07,
            1.3720064546777686e-08, -7.795898827002142e-10,
        ),
        erf_far=(
            0.2553956763105057, -0.4271858474139585, 0.24165819424248763, -0.07897858101571269,
            0.0037328924016564484, 0.006997461739200575, -0.0008471431229415333,
            -0.0009819771114740715, 4.355265359817883e-05, 0.00017436477257256738,
            2.7560352756678313e-05, -2.7640727821912852e-05, -1.4166339069117108e-05,
            1.859427387429402e-06, 4.146302183268488e-06, -2.22812957637235e-07,
        ),
    ),
    "float32": _Format(
        np.finfo("float32"), log_terms=4, erf_is_one=4.0,
        exp_tail=(
            0.5, 0.1666657702559799, 0.041666554662050534, 0.008363173074513711,
            0.001392617611993558,
        ),
        erf_near=(
            1.1283791658483509, -0.37612626666720334, 0.11283594715160218, -0.026854212010626412,
            0.005189087423433974, -0.000801686428716587, 7.875875062685488e-05,
        ),
        erf_far=(
            0.25539567631050575, -0.4271859897684867, 0.2416582015255602, -0.07896830612793473,
            0.0037323717589395444, 0.006811140131085635, -0.0008379754387023134,
        ),
    ),
}  # fmt: skip

# log(2) in two parts. The first has 12 bits, so its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.693115234375, 3.1946184945309415e-05

# SplitMix64 (Steele, Lea and Flood, 2014), with its constants as signed integers.
_GOLDEN_GAMMA = 0x9E3779B97F4A7C15 - 2**64
_MIX_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))


def polynomial(x: Node, coefficients: Sequence[Operand]) -> Node:
    """The sum of ``coefficients[n] * x**n``, by Estrin's scheme, whose chains are short."""
    terms = [build.as_node(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        odd_one = terms[-1:] if len(terms) % 2 else []
        terms = [low + high * x for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = terms + odd_one, x * x
    return terms[0]


def _split_exp(x: Node, form: _Format) -> tuple[Node, Node]:
    """A whole n, and a p below 0.42 in size, with exp(x) = 2**n * (1 + p)."""
    n = apply(Op.ROUND, x * (1 / math.log(2)))
    r = (x - n * _LN2_HIGH) - n * _LN2_LOW
    return n, r + (r * r) * polynomial(r, form.exp_tail)


def _halves(n: Node) -> tuple[Node, Node]:
    """Two normal numbers whose product is 2**n, even where that is subnormal or too large."""
    half = apply(Op.FLOOR, n * 0.5)
    return apply(Op.TWO_TO, half), apply(Op.TWO_TO, n - half)


def _exp(x: Node, form: _Format) -> Node:
    reach = (form.limits.maxexp + form.limits.nmant + 2) * math.log(2)
    n, p = _split_exp(build.clip(x, -reach, reach), form)
    first, second = _halves(n)
    return (first * p + first) * second


def _expm1(x: Node, form: _Format) -> Node:
    n, p = _split_exp(build.clip(x, -50.0, (form.limits.maxexp + 1) * math.log(2)), form)
    first, second = _halves(n)
    return where(x == 0, x, (first * p + (first - 1 / second)) * second)


def _logistic(x: Node, form: _Format) -> Node:
    # Within this range 2**n is one normal number. Below it, a result that would be subnormal is 0.
    reach = (form.limits.maxexp - 2) * math.log(2)
    n, p = _split_exp(build.clip(-x, -reach, reach), form)
    scale = apply(Op.TWO_TO, n)
    return where(x < -reach, 0.0, 1.0) / (scale * p + (scale + 1))


def _tanh(x: Node, form: _Format) -> Node:
    n, p = _split_exp(2 * build.clip(abs(x), None, 20.0), form)
    scale = apply(Op.TWO_TO, n)
    grown = scale * p + (scale - 1)
    return _with_sign(x, grown / (grown + 2))


def _with_sign(x: Node, magnitude: Node) -> Node:
    return where(x > 0, magnitude, where(x < 0, -magnitude, x))


def _log(x: Node, form: _Format) -> Node:
    is_subnormal, lift = x < float(form.limits.smallest_normal), form.limits.nmant + 1
    normal = where(is_subnormal, x * 2.0**lift, x)
    result = _log_of_normal(normal, form, where(is_subnormal, float(lift), 0.0))
    special = where(x == 0, -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, special)


def _log_of_normal(x: Node, form: _Format, lift: Node | None = None) -> Node:
    """The logarithm of a positive normal number, which may have been lifted by a power of two."""
    # 2**(1 - n) is normal for every normal number, where 2**-n is not.
    n = apply(Op.EXPONENT, x)
    doubled = x * apply(Op.TWO_TO, 1 - n)
    is_high = doubled > 2 * math.sqrt(2)
    f = doubled * where(is_high, 0.25, 0.5) - 1
    n = where(is_high, n + 1, n)
    n = n if lift is None else n - lift
    # log(1 + f) = 2 atanh(s), arranged so that the rounding of s touches only small terms.
    s = f / (2 + f)
    tail = (s * s) * polynomial(s * s, [2 / (2 * k + 3) for k in range(form.log_terms)])
    return n * _LN2_HIGH + (f - (s * (f - tail) - n * _LN2_LOW))


def _log1p(x: Node, form: _Format) -> Node:
    # The second term puts back what rounding took from 1 + x.
    total = 1 + x
    lost = where((total > 0) & (total < math.inf), (x - (total - 1)) / total, 0.0)
    return where(total == 1, x, _log(total, form) + lost)


def _erf(x: Node, form: _Format) -> Node:
    size = build.clip(abs(x), None, form.erf_is_one)
    square = size * size
    n, p = _split_exp(-square, form)
    scale = apply(Op.TWO_TO, n)
    far = 1 - (scale * p + scale) * polynomial((size - 2) / (size + 2), form.erf_far)
    lead, *rest = form.erf_near
    near = size + size * ((lead - 1) + square * polynomial(square, rest))
    return _with_sign(x, where(size < 1, near, far))


def _top_bits(bits: Node, count: int) -> Node:
    return apply(Op.SHIFT, bits, 64 - count) & ((1 << count) - 1)


def _random(key: Node, counter: Node, form: _Format) -> Node:
    bits = key + (counter + 1) * _GOLDEN_GAMMA
    for shift, multiplier in _MIX_ROUNDS:
        bits = (bits ^ _top_bits(bits, 64 - shift)) * multiplier
    return apply(Op.XOR, bits, _top_bits(bits, 33))


def _uniform(bits: Node, form: _Format) -> Node:
    count = form.limits.nmant
    return (build.cast(_top_bits(bits, count), Kind.FLOAT) + 0.5) * math.ldexp(1, -count)


_FORMULAS: dict[Op, Callable[..., Node]] = {
    Op.EXP: _exp,
    Op.EXPM1: _expm1,
    Op.LOG: _log,
    Op.LOG1P: _log1p,
    Op.TANH: _tanh,
    Op.LOGISTIC: _logistic,
    Op.ERF: _erf,
    Op.RANDOM: _random,
    Op.UNIFORM: _uniform,
}
EXPANDED = frozenset(_FORMULAS)
"""The ops that have an expansion."""


@functools.cache
def expansion(op: Op, precision: str) -> Program:
    """The op as an elementwise program of simpler ops, to apply to operands of any shape."""
    arity, (kind,), _ = SIGNATURES[op]
    return trace(lambda *xs: _FORMULAS[op](*xs, _FORMATS[precision]), *[Type((), kind)] * arity)


@functools.cache
def log_of_uniform(precision: str) -> Program:
    """The expansion of ``LOG`` for a uniform draw, which needs none of the special cases."""
    return trace(lambda x: _log_of_normal(x, _FORMATS[precision]), Type())
