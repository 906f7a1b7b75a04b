"""The rules that come with ranvier. Formulas and defaults are ``torch.optim``'s, where it has them.

A setting that is zero or off leaves no operation and no state in the rule. With
``learning_rate=None`` a rule has no rate of its own, and takes the composition's. In place of a
number, any other setting may be a function of the schedule: see ``settings.Setting``.
"""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from ranvier import checks
from ranvier.errors import SettingError
from ranvier.functions.learning import LearningFunction
from ranvier.updates.averaging import schedule_free
from ranvier.updates.building import Values, average, plus_decay, rule_of, shrunk, warmed_up
from ranvier.updates.local import rule_like
from ranvier.updates.preconditioned import muon, soap
from ranvier.updates.rule import Rule
from ranvier.updates.searched import evolved
from ranvier.updates.settings import Pair, Setting, amounts, as_betas, pair, setting


def _adam_step(now: SimpleNamespace, m: Any, v: Any, betas: Pair, eps: Any, rate: Any) -> Any:
    # Both corrections are scalars, which leaves one root and one division for each weight.
    unbias = 1 / np.sqrt(warmed_up(betas[1], now.step))
    return rate / warmed_up(betas[0], now.step) * (m / (np.sqrt(v) * unbias + eps))


def sgd(
    learning_rate: float | None = 1e-3,
    momentum: Setting = 0.0,
    dampening: Setting = 0.0,
    weight_decay: Setting = 0.0,
    nesterov: bool = False,
) -> Rule:
    """Stochastic gradient descent (SGD), with classical or Nesterov momentum.

    Args:
        learning_rate: The rate, or None for the composition's.
        momentum: The share of the last velocity that is kept.
        dampening: The share of each gradient but the first that is left out of the velocity.
        weight_decay: This times the weights is added to the gradient, as by an L2 penalty.
        nesterov: Whether to use Nesterov's momentum, which needs no dampening.
    """
    momentum, weight_decay = amounts("sgd", momentum=momentum, weight_decay=weight_decay)
    dampening = setting("dampening of sgd", dampening, 0, 1)
    if checks.flag("nesterov of sgd", nesterov) and (dampening or not momentum):
        raise SettingError("nesterov=True of sgd needs a momentum above 0, and no dampening")
    if dampening and not momentum:
        raise SettingError("dampening of sgd has no effect without a momentum above 0")

    def formula(now: SimpleNamespace) -> Values:
        grad = plus_decay(now.grad, now.param, weight_decay)
        if not momentum:
            return {"param": now.param - now.learning_rate * grad}
        # As in torch, the first gradient is not dampened.
        fresh = np.where(now.step == 1, 1.0, 1 - dampening) * grad if dampening else grad
        m = momentum * now.m + fresh
        direction = grad + momentum * m if nesterov else m
        return {"param": now.param - now.learning_rate * direction, "m": m}

    return rule_of("sgd", formula, learning_rate, ["m"] if momentum else [])


def adagrad(
    learning_rate: float | None = 1e-2,
    lr_decay: Setting = 0.0,
    weight_decay: Setting = 0.0,
    initial_accumulator_value: Setting = 0.0,
    eps: Setting = 1e-10,
) -> Rule:
    """Adagrad (Duchi, Hazan and Singer, 2011): steps shrink with all squared gradients so far.

    Args:
        learning_rate: The rate, or None for the composition's.
        lr_decay: The rate is divided by ``1 + (step - 1) * lr_decay``.
        weight_decay: This times the weights is added to the gradient, as by an L2 penalty.
        initial_accumulator_value: What the sum of squared gradients starts at.
        eps: What is added to the root that divides the step.
    """
    lr_decay, weight_decay, start, eps = amounts(
        "adagrad",
        lr_decay=lr_decay,
        weight_decay=weight_decay,
        initial_accumulator_value=initial_accumulator_value,
        eps=eps,
    )

    def formula(now: SimpleNamespace) -> Values:
        grad = plus_decay(now.grad, now.param, weight_decay)
        v = now.v + grad * grad
        rate = now.learning_rate
        if lr_decay:
            rate = rate / (1 + (now.step - 1) * lr_decay)
        size = np.sqrt(v + start if start else v)
        return {"param": now.param - rate * (grad / (size + eps)), "v": v}

    return rule_of("adagrad", formula, learning_rate, ["v"])


def rmsprop(
    learning_rate: float | None = 1e-2,
    alpha: Setting = 0.99,
    eps: Setting = 1e-8,
    weight_decay: Setting = 0.0,
    momentum: Setting = 0.0,
    centered: bool = False,
) -> Rule:
    """RMSprop (Tieleman and Hinton, 2012): each gradient over its running root mean square.

    Args:
        learning_rate: The rate, or None for the composition's.
        alpha: The decay of the moving average of the squared gradient.
        eps: What is added to the root that divides the step.
        weight_decay: This times the weights is added to the gradient, as by an L2 penalty.
        momentum: The share of the last step's direction that is kept.
        centered: Whether to divide by the gradient's running deviation from its mean instead.
    """
    alpha = setting("alpha of rmsprop", alpha, 0, 1)
    eps, weight_decay, momentum = amounts(
        "rmsprop", eps=eps, weight_decay=weight_decay, momentum=momentum
    )
    centered = checks.flag("centered of rmsprop", centered)

    def formula(now: SimpleNamespace) -> Values:
        grad = plus_decay(now.grad, now.param, weight_decay)
        new = {"v": average(now.v, grad * grad, alpha)}
        spread = new["v"]
        if centered:
            new["centre"] = average(now.centre, grad, alpha)
            spread = spread - new["centre"] * new["centre"]
        direction = grad / (np.sqrt(spread) + eps)
        if momentum:
            direction = new["m"] = momentum * now.m + direction
        return {"param": now.param - now.learning_rate * direction, **new}

    state = ["v", *["centre"] * centered, *["m"] * bool(momentum)]
    return rule_of("rmsprop", formula, learning_rate, state)


def _adam(
    name: str,
    learning_rate: float | None,
    betas: Pair,
    eps: Setting,
    weight_decay: Setting,
    amsgrad: bool,
) -> Rule:
    betas, amsgrad = as_betas(name, betas), checks.flag(f"amsgrad of {name}", amsgrad)
    eps, weight_decay = amounts(name, eps=eps, weight_decay=weight_decay)
    coupled, decoupled = (0.0, weight_decay) if name == "adamw" else (weight_decay, 0.0)

    def formula(now: SimpleNamespace) -> Values:
        grad = plus_decay(now.grad, now.param, coupled)
        new = {"m": average(now.m, grad, betas[0]), "v": average(now.v, grad * grad, betas[1])}
        if amsgrad:
            new["peak"] = np.maximum(now.peak, new["v"])
        v = new["peak" if amsgrad else "v"]
        change = _adam_step(now, new["m"], v, betas, eps, now.learning_rate)
        return {"param": shrunk(now, decoupled) - change, **new}

    return rule_of(name, formula, learning_rate, ["m", "v", *["peak"] * amsgrad])


def adam(
    learning_rate: float | None = 1e-3,
    betas: Pair = (0.9, 0.999),
    eps: Setting = 1e-8,
    weight_decay: Setting = 0.0,
    amsgrad: bool = False,
) -> Rule:
    """Adam (Kingma and Ba, 2015): momentum over the running root mean square of the gradient.

    Args:
        learning_rate: The rate, or None for the composition's.
        betas: The decays of the moving averages of the gradient and of its square.
        eps: What is added to the root that divides the step.
        weight_decay: This times the weights is added to the gradient, as by an L2 penalty.
        amsgrad: Whether to divide by the largest second moment so far (AMSGrad).
    """
    return _adam("adam", learning_rate, betas, eps, weight_decay, amsgrad)


def adamw(
    learning_rate: float | None = 1e-3,
    betas: Pair = (0.9, 0.999),
    eps: Setting = 1e-8,
    weight_decay: Setting = 1e-2,
    amsgrad: bool = False,
) -> Rule:
    """Adam with weight decay that bypasses the moments (Loshchilov and Hutter, 2019).

    Args:
        learning_rate: The rate, or None for the composition's.
        betas: The decays of the moving averages of the gradient and of its square.
        eps: What is added to the root that divides the step.
        weight_decay: Decoupled weight decay: each step shrinks the weights by this times the rate.
        amsgrad: Whether to divide by the largest second moment so far (AMSGrad).
    """
    return _adam("adamw", learning_rate, betas, eps, weight_decay, amsgrad)


def radam(
    learning_rate: float | None = 1e-3,
    betas: Pair = (0.9, 0.999),
    eps: Setting = 1e-8,
    weight_decay: Setting = 0.0,
    decoupled_weight_decay: bool = False,
) -> Rule:
    """Rectified Adam (Liu and others, 2020): momentum alone, until the variance is known.

    Args:
        learning_rate: The rate, or None for the composition's.
        betas: The decays of the moving averages of the gradient and of its square.
        eps: What is added to the root that divides the step.
        weight_decay: This times the weights is added to the gradient, as by an L2 penalty.
        decoupled_weight_decay: Whether the decay shrinks the weights directly instead, as in AdamW.
    """
    beta1, beta2 = as_betas("radam", betas)
    eps, weight_decay = amounts("radam", eps=eps, weight_decay=weight_decay)
    is_decoupled = checks.flag("decoupled_weight_decay of radam", decoupled_weight_decay)
    coupled, decoupled = (0.0, weight_decay) if is_decoupled else (weight_decay, 0.0)
    longest = 2 / (1 - beta2) - 1

    def formula(now: SimpleNamespace) -> Values:
        grad = plus_decay(now.grad, now.param, coupled)
        m, v = average(now.m, grad, beta1), average(now.v, grad * grad, beta2)
        direction = m
        if longest > 5:
            warm = warmed_up(beta2, now.step)
            length = longest - 2 * now.step * (1 - warm) / warm
            # The side that is not chosen stays finite too.
            safe = np.maximum(length, 5.0)
            ratio = (safe - 4) * (safe - 2) / safe * (longest / ((longest - 4) * (longest - 2)))
            direction = np.where(length > 5, np.sqrt(ratio * warm) * (m / (np.sqrt(v) + eps)), m)
        rate = now.learning_rate / warmed_up(beta1, now.step)
        return {"param": shrunk(now, decoupled) - rate * direction, "m": m, "v": v}

    return rule_of("radam", formula, learning_rate, ["m", "v"])


def rprop(
    learning_rate: float | None = 1e-2, etas: Pair = (0.5, 1.2), step_sizes: Pair = (1e-6, 50.0)
) -> Rule:
    """Rprop (Riedmiller and Braun, 1993): a step size for each weight, set by gradient signs.

    Args:
        learning_rate: Each weight's first step size, or None for the composition's rate.
        etas: The factors on a step size where the gradient changes its sign, and where it keeps it.
        step_sizes: The smallest and the largest step size.
    """
    shrink, grow = pair("etas of rprop", etas)
    least, most = pair("step_sizes of rprop", step_sizes)
    if not 0 < shrink < 1 < grow:
        raise checks.refuse("etas of rprop", "one factor between 0 and 1, then one above 1", etas)
    if (least > most) is True:
        raise checks.refuse("step_sizes of rprop", "the smallest, then the largest", step_sizes)

    def formula(now: SimpleNamespace) -> Values:
        # Signs, because the product of two small gradients can underflow.
        agreement = np.sign(now.grad) * now.last
        factor = np.where(agreement > 0, grow, np.where(agreement < 0, shrink, 1.0))
        stride = np.where(now.step == 1, now.learning_rate, now.stride) * factor
        stride = np.minimum(np.maximum(stride, least), most)
        last = np.where(agreement < 0, 0.0, np.sign(now.grad))
        return {"param": now.param - last * stride, "last": last, "stride": stride}

    return rule_of("rprop", formula, learning_rate, ["last", "stride"])


def lion(
    learning_rate: float | None = 1e-4, betas: Pair = (0.9, 0.99), weight_decay: Setting = 0.0
) -> Rule:
    """Lion (Chen and others, 2023): the sign of a mix of momentum and gradient.

    Args:
        learning_rate: The rate, or None for the composition's.
        betas: The momentum's share of the mix, and the decay of the momentum.
        weight_decay: Decoupled weight decay: each step shrinks the weights by this times the rate.
    """
    beta1, beta2 = as_betas("lion", betas)
    (weight_decay,) = amounts("lion", weight_decay=weight_decay)

    def formula(now: SimpleNamespace) -> Values:
        change = now.learning_rate * np.sign(average(now.m, now.grad, beta1))
        return {"param": shrunk(now, weight_decay) - change, "m": average(now.m, now.grad, beta2)}

    return rule_of("lion", formula, learning_rate, ["m"])


def lamb(
    learning_rate: float | None = 1e-3,
    betas: Pair = (0.9, 0.999),
    eps: Setting = 1e-6,
    weight_decay: Setting = 0.0,
) -> Rule:
    """LAMB (You and others, 2020): Adam's step, scaled to the norm of each tensor.

    Args:
        learning_rate: The rate, or None for the composition's.
        betas: The decays of the moving averages of the gradient and of its square.
        eps: What is added to the root that divides the step.
        weight_decay: This times the weights is added to Adam's step, before that is scaled.
    """
    betas = as_betas("lamb", betas)
    eps, weight_decay = amounts("lamb", eps=eps, weight_decay=weight_decay)

    def formula(now: SimpleNamespace) -> Values:
        m, v = average(now.m, now.grad, betas[0]), average(now.v, now.grad * now.grad, betas[1])
        direction = plus_decay(_adam_step(now, m, v, betas, eps, 1.0), now.param, weight_decay)
        size = np.sqrt(np.sum(now.param * now.param))
        length = np.sqrt(np.sum(direction * direction))
        # A tensor of zeros takes Adam's own step, or it would never leave zero.
        trust = np.where(size > 0, size / np.where(length > 0, length, 1.0), 1.0)
        return {"param": now.param - now.learning_rate * trust * direction, "m": m, "v": v}

    return rule_of("lamb", formula, learning_rate, ["m", "v"])


def adabelief(
    learning_rate: float | None = 1e-3,
    betas: Pair = (0.9, 0.999),
    eps: Setting = 1e-16,
    weight_decay: Setting = 0.0,
) -> Rule:
    """AdaBelief (Zhuang and others, 2020): Adam on the gradient's distance from its average.

    There is no rectification.

    Args:
        learning_rate: The rate, or None for the composition's.
        betas: The decays of the moving averages of the gradient and of that distance's square.
        eps: As in the paper, it is added both to the second moment and to its root.
        weight_decay: Decoupled weight decay: each step shrinks the weights by this times the rate.
    """
    betas = as_betas("adabelief", betas)
    eps, weight_decay = amounts("adabelief", eps=eps, weight_decay=weight_decay)

    def formula(now: SimpleNamespace) -> Values:
        m = average(now.m, now.grad, betas[0])
        surprise = now.grad - m
        v = average(now.v, surprise * surprise, betas[1]) + eps
        change = _adam_step(now, m, v, betas, eps, now.learning_rate)
        return {"param": shrunk(now, weight_decay) - change, "m": m, "v": v}

    return rule_of("adabelief", formula, learning_rate, ["m", "v"])


def signsgd(
    learning_rate: float | None = 1e-3, momentum: Setting = 0.0, weight_decay: Setting = 0.0
) -> Rule:
    """signSGD, or with momentum Signum (Bernstein and others, 2018): steps of one size.

    Args:
        learning_rate: The rate, or None for the composition's.
        momentum: The decay of the moving average whose sign is taken. 0 takes the gradient's.
        weight_decay: Decoupled weight decay: each step shrinks the weights by this times the rate.
    """
    momentum = setting("momentum of signsgd", momentum, 0, 1)
    (weight_decay,) = amounts("signsgd", weight_decay=weight_decay)

    def formula(now: SimpleNamespace) -> Values:
        new = {"m": average(now.m, now.grad, momentum)} if momentum else {}
        change = now.learning_rate * np.sign(new.get("m", now.grad))
        return {"param": shrunk(now, weight_decay) - change, **new}

    return rule_of("signsgd", formula, learning_rate, ["m"] if momentum else [])


def lookahead(
    inner: Rule | str = "adam", k: int = 5, alpha: Setting = 0.5, learning_rate: float | None = None
) -> Rule:
    """Lookahead (Zhang and others, 2019): slow weights that follow another rule's fast ones.

    Args:
        inner: The rule that moves the fast weights, or its name.
        k: The number of its steps between updates of the slow weights.
        alpha: The share of the way to the fast weights that the slow ones then go. Both go on from
            there.
        learning_rate: The rate. None is the inner rule's.
    """
    fast = as_rule("inner of lookahead", inner)
    k, alpha = checks.whole("k of lookahead", k), setting("alpha of lookahead", alpha, 0, 1)
    if learning_rate is None:
        named = CATALOGUE[inner.lower()]() if isinstance(inner, str) else fast
        learning_rate = named.learning_rate
    if fast.formula.offset is not None:
        raise SettingError(f"lookahead cannot wrap {fast!r}, whose weights are an average already")
    anchor = "slow"
    while anchor in fast.state:
        anchor += "er"

    def formula(now: SimpleNamespace) -> Values:
        new = fast.update(vars(now))
        slow = np.where(now.step == 1, now.param, getattr(now, anchor))
        between, is_due = slow + alpha * (new["param"] - slow), now.step % k == 0
        param, slow = np.where(is_due, between, new["param"]), np.where(is_due, between, slow)
        return {**new, "param": param, anchor: slow}

    return rule_of(
        "lookahead", formula, learning_rate, [*fast.state, anchor], dict(fast.formula.squares)
    )


CATALOGUE: dict[str, Callable[..., Rule]] = {
    make.__name__: make
    for make in (
        *(sgd, adagrad, rmsprop, adam, adamw, radam),
        *(rprop, lion, lamb, adabelief, signsgd, lookahead),
        *(muon, soap, schedule_free, evolved),
    )
}
"""Each function by its name, which ``optimizer_type`` accepts."""


@functools.cache
def _named(name: str) -> Rule:
    # PsyNeuLink's two optimizers take their rate from the composition.
    return CATALOGUE[name](learning_rate=None) if name in ("sgd", "adam") else CATALOGUE[name]()


def as_rule(what: str, spec: object) -> Rule:
    """A rule, or the built-in one of some name or learning function."""
    if isinstance(spec, Rule):
        return spec
    function = spec() if isinstance(spec, type) and issubclass(spec, LearningFunction) else spec
    if isinstance(function, LearningFunction):
        return rule_like(what, function)
    if callable(spec):
        wanted = "a Rule or a name, such as rules.adam(), rules.Rule(function) or 'adam'"
        raise checks.refuse(what, wanted, spec)
    return _named(checks.one_of(what, spec.lower() if isinstance(spec, str) else spec, CATALOGUE))
