"""The rules that come with ranvier. Formulas and defaults are ``torch.optim``'s, where it has them.

A setting that is zero or off leaves no operation and no state in the rule. With
``learning_rate=None`` a rule has no rate of its own, and takes the composition's.
"""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ranvier import checks
from ranvier.errors import SettingError
from ranvier.functions.learning import LearningFunction
from ranvier.updates.local import rule_like
from ranvier.updates.operations import SIGNALS
from ranvier.updates.rule import Rule

Values = dict[str, Any]
Pair = tuple[float, float]


def _rule(
    name: str,
    formula: Callable[[SimpleNamespace], Values],
    learning_rate: float | None,
    state: Sequence[str] = (),
) -> Rule:
    """A rule whose settings decide its state. Its formula reads everything by attribute."""

    def function(**known: Any) -> Values:
        return formula(SimpleNamespace(**known))

    arguments = [inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY) for n in (*SIGNALS, *state)]
    function.__signature__ = inspect.Signature(arguments)  # type: ignore[attr-defined]
    return Rule(function, state, name=name, learning_rate=learning_rate)


def _amounts(rule: str, **settings: object) -> list[float]:
    return [checks.number(f"{name} of {rule}", value, 0) for name, value in settings.items()]


def _pair(what: str, value: Any) -> Pair:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise checks.refuse(what, "a pair of numbers", value)
    return checks.number(what, value[0], 0), checks.number(what, value[1], 0)


def _betas(rule: str, value: object) -> Pair:
    betas = _pair(f"betas of {rule}", value)
    if max(betas) >= 1:
        raise checks.refuse(f"betas of {rule}", "at least 0 and below 1", value)
    return betas


def _plus_decay(direction: Any, param: Any, weight_decay: float) -> Any:
    return direction + weight_decay * param if weight_decay else direction


def _shrunk(now: SimpleNamespace, weight_decay: float) -> Any:
    """The parameter after decoupled weight decay."""
    return now.param * (1 - now.learning_rate * weight_decay) if weight_decay else now.param


def _average(old: Any, new: Any, beta: float) -> Any:
    return beta * old + (1 - beta) * new


def _warmed_up(beta: float, step: Any) -> Any:
    """``1 - beta**step``, without cancellation in the first steps."""
    return -np.expm1(step * math.log(beta)) if beta else 1.0


def _adam_step(now: SimpleNamespace, m: Any, v: Any, betas: Pair, eps: float, rate: Any) -> Any:
    # Both corrections are scalars, which leaves one root and one division for each weight.
    unbias = 1 / np.sqrt(_warmed_up(betas[1], now.step))
    return rate / _warmed_up(betas[0], now.step) * (m / (np.sqrt(v) * unbias + eps))


def sgd(
    learning_rate: float | None = 1e-3,
    momentum: float = 0.0,
    dampening: float = 0.0,
    weight_decay: float = 0.0,
    nesterov: bool = False,
) -> Rule:
    """Gradient descent, with classical or Nesterov momentum."""
    momentum, weight_decay = _amounts("sgd", momentum=momentum, weight_decay=weight_decay)
    dampening = checks.number("dampening of sgd", dampening, 0, 1)
    if checks.flag("nesterov of sgd", nesterov) and (dampening or not momentum):
        raise SettingError("nesterov=True of sgd needs a momentum above 0, and no dampening")
    if dampening and not momentum:
        raise SettingError("dampening of sgd has no effect without a momentum above 0")

    def formula(now: SimpleNamespace) -> Values:
        grad = _plus_decay(now.grad, now.param, weight_decay)
        if not momentum:
            return {"param": now.param - now.learning_rate * grad}
        # As in torch, the first gradient is not dampened.
        fresh = np.where(now.step == 1, 1.0, 1 - dampening) * grad if dampening else grad
        m = momentum * now.m + fresh
        direction = grad + momentum * m if nesterov else m
        return {"param": now.param - now.learning_rate * direction, "m": m}

    return _rule("sgd", formula, learning_rate, ["m"] if momentum else [])


def adagrad(
    learning_rate: float | None = 1e-2,
    lr_decay: float = 0.0,
    weight_decay: float = 0.0,
    initial_accumulator_value: float = 0.0,
    eps: float = 1e-10,
) -> Rule:
    """Adagrad (Duchi, Hazan and Singer, 2011): steps shrink with all squared gradients so far."""
    lr_decay, weight_decay, start, eps = _amounts(
        "adagrad",
        lr_decay=lr_decay,
        weight_decay=weight_decay,
        initial_accumulator_value=initial_accumulator_value,
        eps=eps,
    )

    def formula(now: SimpleNamespace) -> Values:
        grad = _plus_decay(now.grad, now.param, weight_decay)
        v = now.v + grad * grad
        rate = now.learning_rate
        if lr_decay:
            rate = rate / (1 + (now.step - 1) * lr_decay)
        size = np.sqrt(v + start if start else v)
        return {"param": now.param - rate * (grad / (size + eps)), "v": v}

    return _rule("adagrad", formula, learning_rate, ["v"])


def rmsprop(
    learning_rate: float | None = 1e-2,
    alpha: float = 0.99,
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    momentum: float = 0.0,
    centered: bool = False,
) -> Rule:
    """RMSprop (Tieleman and Hinton, 2012). As in torch, ``eps`` is added after the root."""
    alpha = checks.number("alpha of rmsprop", alpha, 0, 1)
    eps, weight_decay, momentum = _amounts(
        "rmsprop", eps=eps, weight_decay=weight_decay, momentum=momentum
    )
    centered = checks.flag("centered of rmsprop", centered)

    def formula(now: SimpleNamespace) -> Values:
        grad = _plus_decay(now.grad, now.param, weight_decay)
        new = {"v": _average(now.v, grad * grad, alpha)}
        spread = new["v"]
        if centered:
            new["centre"] = _average(now.centre, grad, alpha)
            spread = spread - new["centre"] * new["centre"]
        direction = grad / (np.sqrt(spread) + eps)
        if momentum:
            direction = new["m"] = momentum * now.m + direction
        return {"param": now.param - now.learning_rate * direction, **new}

    state = ["v", *["centre"] * centered, *["m"] * bool(momentum)]
    return _rule("rmsprop", formula, learning_rate, state)


def _adam(
    name: str,
    learning_rate: float | None,
    betas: Pair,
    eps: float,
    weight_decay: float,
    amsgrad: bool,
) -> Rule:
    betas, amsgrad = _betas(name, betas), checks.flag(f"amsgrad of {name}", amsgrad)
    eps, weight_decay = _amounts(name, eps=eps, weight_decay=weight_decay)
    coupled, decoupled = (0.0, weight_decay) if name == "adamw" else (weight_decay, 0.0)

    def formula(now: SimpleNamespace) -> Values:
        grad = _plus_decay(now.grad, now.param, coupled)
        new = {"m": _average(now.m, grad, betas[0]), "v": _average(now.v, grad * grad, betas[1])}
        if amsgrad:
            new["peak"] = np.maximum(now.peak, new["v"])
        v = new["peak" if amsgrad else "v"]
        change = _adam_step(now, new["m"], v, betas, eps, now.learning_rate)
        return {"param": _shrunk(now, decoupled) - change, **new}

    return _rule(name, formula, learning_rate, ["m", "v", *["peak"] * amsgrad])


def adam(
    learning_rate: float | None = 1e-3,
    betas: Pair = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    amsgrad: bool = False,
) -> Rule:
    """Adam (Kingma and Ba, 2015). Weight decay is added to the gradient."""
    return _adam("adam", learning_rate, betas, eps, weight_decay, amsgrad)


def adamw(
    learning_rate: float | None = 1e-3,
    betas: Pair = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 1e-2,
    amsgrad: bool = False,
) -> Rule:
    """Adam with weight decay that bypasses the moments (Loshchilov and Hutter, 2019)."""
    return _adam("adamw", learning_rate, betas, eps, weight_decay, amsgrad)


def radam(
    learning_rate: float | None = 1e-3,
    betas: Pair = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    decoupled_weight_decay: bool = False,
) -> Rule:
    """Rectified Adam (Liu and others, 2020): momentum alone, until the variance is known."""
    beta1, beta2 = _betas("radam", betas)
    eps, weight_decay = _amounts("radam", eps=eps, weight_decay=weight_decay)
    is_decoupled = checks.flag("decoupled_weight_decay of radam", decoupled_weight_decay)
    coupled, decoupled = (0.0, weight_decay) if is_decoupled else (weight_decay, 0.0)
    longest = 2 / (1 - beta2) - 1

    def formula(now: SimpleNamespace) -> Values:
        grad = _plus_decay(now.grad, now.param, coupled)
        m, v = _average(now.m, grad, beta1), _average(now.v, grad * grad, beta2)
        direction = m
        if longest > 5:
            warm = _warmed_up(beta2, now.step)
            length = longest - 2 * now.step * (1 - warm) / warm
            # The side that is not chosen stays finite too.
            safe = np.maximum(length, 5.0)
            ratio = (safe - 4) * (safe - 2) / safe * (longest / ((longest - 4) * (longest - 2)))
            direction = np.where(length > 5, np.sqrt(ratio * warm) * (m / (np.sqrt(v) + eps)), m)
        rate = now.learning_rate / _warmed_up(beta1, now.step)
        return {"param": _shrunk(now, decoupled) - rate * direction, "m": m, "v": v}

    return _rule("radam", formula, learning_rate, ["m", "v"])


def rprop(
    learning_rate: float | None = 1e-2, etas: Pair = (0.5, 1.2), step_sizes: Pair = (1e-6, 50.0)
) -> Rule:
    """Rprop (Riedmiller and Braun, 1993). The learning rate is only each weight's first stride."""
    shrink, grow = _pair("etas of rprop", etas)
    least, most = _pair("step_sizes of rprop", step_sizes)
    if not 0 < shrink < 1 < grow:
        raise checks.refuse("etas of rprop", "one factor between 0 and 1, then one above 1", etas)
    if least > most:
        raise checks.refuse("step_sizes of rprop", "the smallest, then the largest", step_sizes)

    def formula(now: SimpleNamespace) -> Values:
        # Signs, because the product of two small gradients can underflow.
        agreement = np.sign(now.grad) * now.last
        factor = np.where(agreement > 0, grow, np.where(agreement < 0, shrink, 1.0))
        stride = np.where(now.step == 1, now.learning_rate, now.stride) * factor
        stride = np.minimum(np.maximum(stride, least), most)
        last = np.where(agreement < 0, 0.0, np.sign(now.grad))
        return {"param": now.param - last * stride, "last": last, "stride": stride}

    return _rule("rprop", formula, learning_rate, ["last", "stride"])


def lion(
    learning_rate: float | None = 1e-4, betas: Pair = (0.9, 0.99), weight_decay: float = 0.0
) -> Rule:
    """Lion (Chen and others, 2023): the sign of a mix of momentum and gradient."""
    beta1, beta2 = _betas("lion", betas)
    (weight_decay,) = _amounts("lion", weight_decay=weight_decay)

    def formula(now: SimpleNamespace) -> Values:
        change = now.learning_rate * np.sign(_average(now.m, now.grad, beta1))
        return {"param": _shrunk(now, weight_decay) - change, "m": _average(now.m, now.grad, beta2)}

    return _rule("lion", formula, learning_rate, ["m"])


def lamb(
    learning_rate: float | None = 1e-3,
    betas: Pair = (0.9, 0.999),
    eps: float = 1e-6,
    weight_decay: float = 0.0,
) -> Rule:
    """LAMB (You and others, 2020): Adam's step, scaled to the norm of each tensor."""
    betas = _betas("lamb", betas)
    eps, weight_decay = _amounts("lamb", eps=eps, weight_decay=weight_decay)

    def formula(now: SimpleNamespace) -> Values:
        m, v = _average(now.m, now.grad, betas[0]), _average(now.v, now.grad * now.grad, betas[1])
        direction = _plus_decay(_adam_step(now, m, v, betas, eps, 1.0), now.param, weight_decay)
        size = np.sqrt(np.sum(now.param * now.param))
        length = np.sqrt(np.sum(direction * direction))
        # A tensor of zeros takes Adam's own step, or it would never leave zero.
        trust = np.where(size > 0, size / np.where(length > 0, length, 1.0), 1.0)
        return {"param": now.param - now.learning_rate * trust * direction, "m": m, "v": v}

    return _rule("lamb", formula, learning_rate, ["m", "v"])


def adabelief(
    learning_rate: float | None = 1e-3,
    betas: Pair = (0.9, 0.999),
    eps: float = 1e-16,
    weight_decay: float = 0.0,
) -> Rule:
    """AdaBelief (Zhuang and others, 2020): Adam on the gradient's distance from its average.

    As in the paper, ``eps`` is added both to the second moment and to its root. Weight decay is
    decoupled, and there is no rectification.
    """
    betas = _betas("adabelief", betas)
    eps, weight_decay = _amounts("adabelief", eps=eps, weight_decay=weight_decay)

    def formula(now: SimpleNamespace) -> Values:
        m = _average(now.m, now.grad, betas[0])
        surprise = now.grad - m
        v = _average(now.v, surprise * surprise, betas[1]) + eps
        change = _adam_step(now, m, v, betas, eps, now.learning_rate)
        return {"param": _shrunk(now, weight_decay) - change, "m": m, "v": v}

    return _rule("adabelief", formula, learning_rate, ["m", "v"])


def signsgd(
    learning_rate: float | None = 1e-3, momentum: float = 0.0, weight_decay: float = 0.0
) -> Rule:
    """signSGD, or with momentum Signum (Bernstein and others, 2018). Weight decay is decoupled."""
    momentum = checks.number("momentum of signsgd", momentum, 0, 1)
    (weight_decay,) = _amounts("signsgd", weight_decay=weight_decay)

    def formula(now: SimpleNamespace) -> Values:
        new = {"m": _average(now.m, now.grad, momentum)} if momentum else {}
        change = now.learning_rate * np.sign(new.get("m", now.grad))
        return {"param": _shrunk(now, weight_decay) - change, **new}

    return _rule("signsgd", formula, learning_rate, ["m"] if momentum else [])


def lookahead(
    inner: Rule | str = "adam", k: int = 5, alpha: float = 0.5, learning_rate: float | None = None
) -> Rule:
    """Lookahead (Zhang and others, 2019): after ``k`` steps of a rule, keep ``alpha`` of the way.

    The learning rate is the inner rule's, unless one is given.
    """
    fast = as_rule("inner of lookahead", inner)
    k, alpha = checks.whole("k of lookahead", k), checks.number("alpha of lookahead", alpha, 0, 1)
    if learning_rate is None:
        named = CATALOGUE[inner.lower()]() if isinstance(inner, str) else fast
        learning_rate = named.learning_rate
    anchor = "slow"
    while anchor in fast.state:
        anchor += "er"

    def formula(now: SimpleNamespace) -> Values:
        new = fast.update(vars(now))
        slow = np.where(now.step == 1, now.param, getattr(now, anchor))
        between, is_due = slow + alpha * (new["param"] - slow), now.step % k == 0
        param, slow = np.where(is_due, between, new["param"]), np.where(is_due, between, slow)
        return {**new, "param": param, anchor: slow}

    return _rule("lookahead", formula, learning_rate, [*fast.state, anchor])


CATALOGUE: dict[str, Callable[..., Rule]] = {
    make.__name__: make
    for make in (
        *(sgd, adagrad, rmsprop, adam, adamw, radam),
        *(rprop, lion, lamb, adabelief, signsgd, lookahead),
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
