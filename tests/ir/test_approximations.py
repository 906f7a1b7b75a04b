"""The error bound that each polynomial approximation claims, against exact arithmetic."""

import mpmath
import numpy as np
import pytest

from ranvier import ExecutionMode, ir
from ranvier.backends import compile_program
from ranvier.ir import Op, Type
from ranvier.ir.approximations import ULPS, expansion

EXACT = {
    Op.EXP: mpmath.exp,
    Op.EXPM1: mpmath.expm1,
    Op.LOG: mpmath.log,
    Op.LOG1P: mpmath.log1p,
    Op.TANH: mpmath.tanh,
    Op.LOGISTIC: lambda x: 1 / (1 + mpmath.exp(-x)),
    Op.ERF: mpmath.erf,
}


def arguments(op, precision):
    rng, limits = np.random.default_rng(0), np.finfo(precision)
    reach = float(np.log(limits.max))
    if op in (Op.LOG, Op.LOG1P):
        every_size = np.exp(rng.uniform(np.log(float(limits.smallest_subnormal)), reach, 700))
        near_one = rng.uniform(0.01, 3, 1300) - (op is Op.LOG1P)
        return np.concatenate([every_size, near_one]).astype(precision)
    tiny = np.exp(rng.uniform(-40, 0, 300)) * rng.choice([-1, 1], 300)
    # The logistic gives zero where its result would be subnormal.
    lowest = 2 - reach if op is Op.LOGISTIC else -reach - 15
    parts = [
        rng.uniform(-1, 1, 700),
        rng.uniform(-7, 7, 700),
        rng.uniform(lowest, reach, 300),
        tiny,
    ]
    return np.concatenate(parts).astype(precision)


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("op", ULPS)
def test_error_is_within_the_stated_bound(op, precision):
    x = arguments(op, precision)
    program = ir.trace(lambda x: ir.apply(op, x), Type(x.shape))
    (native,) = compile_program(program, ExecutionMode.LLVMRun, precision)(x)
    # NumPy shows the same formula on a processor with no fused multiply-add.
    formula = expansion(op, precision)
    unfused = ir.trace(lambda x: ir.batched(formula, [x], {0}, len(x)), Type(x.shape))
    (plain,) = compile_program(unfused, ExecutionMode.Python, precision)(x)
    with mpmath.workprec(120):
        exact = [EXACT[op](mpmath.mpf(value)) for value in x.tolist()]
        units = np.spacing(np.abs(np.array(exact, float).astype(precision))).tolist()
        for found in (native.tolist(), plain.tolist()):
            errors = [abs(y - e) / unit for y, e, unit in zip(found, exact, units, strict=True)]
            assert all(error <= ULPS[op] for error in errors), float(max(errors))
