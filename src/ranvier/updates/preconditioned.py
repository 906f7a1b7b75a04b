"""Muon and SOAP, which treat the weights as a matrix of (sender, receiver)."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ranvier import checks
from ranvier.errors import SettingError
from ranvier.updates.building import Values, average, rule_of, shrunk, warmed_up
from ranvier.updates.matrix import COEFFICIENTS, eigenbasis, orthogonalize, settings_of
from ranvier.updates.rule import Rule
from ranvier.updates.settings import Pair, Setting, amounts, as_betas, setting
from ranvier.updates.shapes import COLUMNS, FULL, ROWS

# Muon's factors for the rate, from the numbers of senders and receivers.
_ADJUSTMENTS: dict[str, Callable[[Any, Any], Any]] = {
    "original": lambda rows, columns: np.sqrt(np.maximum(1, columns / rows)),
    "match_rms_adamw": lambda rows, columns: 0.2 * np.sqrt(np.maximum(rows, columns)),
}

SOAP_SQUARES = {"left": ROWS, "right": COLUMNS, "left_basis": ROWS, "right_basis": COLUMNS}
"""The statistic of each side of the gradient, and the basis that follows it."""


def muon(
    learning_rate: float | None = 1e-3,
    weight_decay: Setting = 0.1,
    momentum: Setting = 0.95,
    nesterov: bool = True,
    ns_coefficients: Sequence[float] = COEFFICIENTS,
    eps: Setting = 1e-7,
    ns_steps: int = 5,
    adjust_lr_fn: str | None = None,
) -> Rule:
    """Muon (Jordan and others, 2024): momentum, orthogonalized. It follows ``torch.optim.Muon``.

    torch works in bfloat16 and takes only matrices. This works in the weights' own precision, and
    takes a bias as a matrix of one row, whose step then has a root mean square of about 0.7 of the
    rate.

    Args:
        learning_rate: The rate, or None for the composition's.
        weight_decay: Decoupled weight decay, as in AdamW.
        momentum: The decay of the gradient's moving average.
        nesterov: Whether that average is mixed with the gradient once more.
        ns_coefficients: The ``coefficients`` of ``rules.orthogonalize``.
        eps: A momentum whose norm is below this gives a shorter step.
        ns_steps: The ``steps`` of ``rules.orthogonalize``.
        adjust_lr_fn: "original" or None multiplies the rate by ``sqrt(max(1, receivers /
            senders))``, and "match_rms_adamw" by ``0.2 * sqrt(max(receivers, senders))``.
    """
    weight_decay, least = amounts("muon", weight_decay=weight_decay, eps=eps)
    momentum = setting("momentum of muon", momentum, 0, 1)
    nesterov = checks.flag("nesterov of muon", nesterov)
    chosen = "original" if adjust_lr_fn is None else adjust_lr_fn
    adjustment = _ADJUSTMENTS[checks.one_of("adjust_lr_fn of muon", chosen, _ADJUSTMENTS)]
    if not isinstance(ns_coefficients, tuple | list) or len(ns_coefficients) != 3:
        raise checks.refuse("ns_coefficients of muon", "three numbers", ns_coefficients)
    # A term's own eps is fixed. One that varies becomes the unit of the momentum.
    fixed = 1.0 if callable(eps) else least
    settings_of("orthogonalize", FULL, (ns_steps, *ns_coefficients, fixed))

    def formula(now: SimpleNamespace) -> Values:
        new = {"m": average(now.m, now.grad, momentum)} if momentum else {}
        ahead = new.get("m", now.grad)
        if momentum and nesterov:
            ahead = average(ahead, now.grad, momentum)
        ahead = ahead / least if callable(eps) else ahead
        direction = orthogonalize(ahead, ns_steps, ns_coefficients, fixed)
        factor = adjustment(np.size(now.param, 0), np.size(now.param, 1))
        return {"param": shrunk(now, weight_decay) - now.learning_rate * factor * direction, **new}

    return rule_of("muon", formula, learning_rate, ["m"] if momentum else [])


def soap(
    learning_rate: float | None = 3e-3,
    betas: Pair = (0.95, 0.95),
    shampoo_beta: Setting | None = None,
    eps: Setting = 1e-8,
    weight_decay: Setting = 0.01,
    precondition_frequency: int = 10,
    precondition_1d: bool = False,
    normalize_grads: bool = False,
    correct_bias: bool = True,
) -> Rule:
    """SOAP (Vyas and others, 2024): Adam, in the eigenbases of Shampoo's two statistics.

    Defaults and order of work are those of the authors' code. As there, the first step only finds
    the bases. The state has two squares of (senders, senders) and two of (receivers, receivers).

    Args:
        learning_rate: The rate, or None for the composition's.
        betas: The decays of Adam's two moments.
        shampoo_beta: The decay of the statistics. By default it is the second of ``betas``.
        eps: What is added to the root of the second moment.
        weight_decay: Decoupled weight decay, which comes after the step.
        precondition_frequency: The number of steps between refreshes of the bases.
        precondition_1d: Whether biases and other vectors get a basis too. Otherwise they get Adam.
        normalize_grads: Whether each step is scaled to a root mean square of 1.
        correct_bias: Whether the moments are corrected for their start at zero.
    """
    beta1, beta2 = as_betas("soap", betas)
    eps, weight_decay = amounts("soap", eps=eps, weight_decay=weight_decay)
    if not eps:
        raise SettingError("eps of soap must be above 0, since its second moment starts at zero")
    decay = (
        beta2 if shampoo_beta is None else setting("shampoo_beta of soap", shampoo_beta, below=1)
    )
    period = checks.whole("precondition_frequency of soap", precondition_frequency)
    takes_vectors = checks.flag("precondition_1d of soap", precondition_1d)
    normalizes = checks.flag("normalize_grads of soap", normalize_grads)
    corrects = checks.flag("correct_bias of soap", correct_bias)

    def formula(now: SimpleNamespace) -> Values:
        grad, ql, qr, count = now.grad, now.left_basis, now.right_basis, now.step - 1
        # At the first step the bases are zero, and so are v and the direction.
        m = beta1 * now.m + (1 - beta1) * np.sign(count) * grad
        v = average(now.v, np.square(ql.T @ grad @ qr), beta2)
        direction = ql @ (ql.T @ m @ qr / (np.sqrt(v) + eps)) @ qr.T
        if normalizes:
            direction = direction / (np.sqrt(np.mean(np.square(direction))) + 1e-30)
        rate, counted = now.learning_rate, np.maximum(count, 1)
        if corrects:
            rate = rate * (np.sqrt(warmed_up(beta2, counted)) / warmed_up(beta1, counted))
        param = now.param - rate * direction
        if weight_decay:
            param = param * (1 - now.learning_rate * weight_decay * np.sign(count))
        # Statistics that stay zero leave the bases as the identity.
        share: Any = 1 - decay
        is_due = count == period * np.rint(count / period)
        if not takes_vectors:
            share, is_due = share * (now.param_ndim > 1), is_due & (now.param_ndim > 1)
        left = decay * now.left + share * (grad @ grad.T)
        right = decay * now.right + share * (grad.T @ grad)
        bases = {
            "left_basis": eigenbasis(left, ql, is_due),
            "right_basis": eigenbasis(right, qr, is_due),
        }
        return {"param": param, "m": m, "v": v, "left": left, "right": right, **bases}

    return rule_of("soap", formula, learning_rate, ["m", "v"], SOAP_SQUARES)
