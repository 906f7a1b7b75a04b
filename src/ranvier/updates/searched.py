"""The best optimizer that the island search has found. Its constants are the search's own."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from ranvier.updates.building import Values, average, rule_of
from ranvier.updates.matrix import eigenbasis
from ranvier.updates.preconditioned import SOAP_SQUARES
from ranvier.updates.rule import Rule

_EPS = 1e-8


def _rms(x: Any, axis: int) -> Any:
    return np.sqrt(np.mean(np.square(x), axis=axis, keepdims=True))


def _balanced(direction: Any) -> Any:
    """A direction whose columns have nearly the same size. Larger ones stay a little larger."""
    sizes = _rms(direction, 0)
    lead = (sizes / (_rms(sizes, 1) + _EPS) + 9.09e-7) ** 0.02
    return direction / (sizes / lead + _EPS)


def evolved(learning_rate: float | None = 0.033) -> Rule:
    """An optimizer that ``ranvier search`` bred from SOAP, for small networks and cosine decay.

    It has short memories, finds its bases again at every step, and looks ahead as Nesterov's
    momentum does. Each receiving unit's step has about the size of the rate, however small its
    gradient, so training needs a schedule that ends near zero.

    Args:
        learning_rate: The rate, or None for the composition's. Tune it, as by ``search.tune``.
    """

    def formula(now: SimpleNamespace) -> Values:
        grad, param, ql, qr = now.grad, now.param, now.left_basis, now.right_basis
        count, is_matrix = now.step - 1, now.param_ndim > 1
        # As in SOAP, the first gradient only finds the bases, and vectors keep the identity.
        fresh = np.sign(count) * grad
        m = average(now.m, fresh, 0.84)
        v = 0.875 * now.v + 0.127 * np.square(ql.T @ grad @ qr)
        left = 0.84 * now.left + 0.14444 * is_matrix * (grad @ grad.T)
        right = 0.88 * now.right + 0.11622 * is_matrix * (grad.T @ grad)
        ahead = ql.T @ (m + 0.3556 * fresh) @ qr
        warmth = np.sqrt(-np.expm1(-0.105 * np.maximum(count, 1)))
        adam = (ql @ (ahead / (np.sqrt(v) + 3.83e-7)) @ qr.T - 0.004572 * fresh) / warmth
        # Weight decay comes in three times: before, between and after two normalisations.
        direction = adam + 0.01 * warmth * param
        direction = direction / (_rms(direction, 0) + _EPS) + 0.144 * param
        direction = (0.8953 * _balanced(direction) + 0.014 * param) * (0.88 + 0.12 * abs(adam))
        return {
            "param": param - now.learning_rate * direction,
            "m": m,
            "v": v,
            "left": left,
            "right": right,
            "left_basis": eigenbasis(left, ql, count * is_matrix),
            "right_basis": eigenbasis(right, qr, count * is_matrix),
        }

    return rule_of("evolved", formula, learning_rate, ["m", "v"], SOAP_SQUARES)
