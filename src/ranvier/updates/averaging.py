"""Schedule-free learning, in which the weights are an average of the points that descent visits."""

from types import SimpleNamespace

import numpy as np

from ranvier import checks
from ranvier.errors import SettingError
from ranvier.updates.building import Values, average, plus_decay, rule_of, warmed_up
from ranvier.updates.rule import Rule
from ranvier.updates.settings import Setting, amounts, setting


def schedule_free(
    learning_rate: float | None = 2.5e-3,
    momentum: Setting = 0.9,
    weight_decay: Setting = 0.0,
    warmup_steps: int = 0,
    r: Setting = 0.0,
    weight_lr_power: Setting = 2.0,
    *,
    base: str = "sgd",
    beta2: Setting | None = None,
    eps: Setting | None = None,
) -> Rule:
    """Schedule-free SGD or AdamW (Defazio and others, 2024), as in the ``schedulefree`` package.

    The weights are the average. The state ``lead`` is how far descent is ahead of them, and
    gradients are taken in between, at an ``offset`` that only training adds.

    Args:
        learning_rate: The rate, or None for the composition's. SGD wants a far larger one.
        momentum: How near to the average the gradient is taken, from 0 to 1.
        weight_decay: Weight decay, at the point of the gradient.
        warmup_steps: The number of steps over which the rate rises.
        r: A point's weight in the average grows with this power of its step.
        weight_lr_power: It also grows with this power of the largest rate so far.
        base: "sgd", or "adamw" to divide each gradient by its running root mean square.
        beta2: For "adamw", the decay of that mean. By default it is 0.999.
        eps: For "adamw", what is added to its root. By default it is 1e-8.
    """
    name = "schedule_free"
    momentum = setting(f"momentum of {name}", momentum, 0, 1)
    decay, of_step, of_rate = amounts(
        name, weight_decay=weight_decay, r=r, weight_lr_power=weight_lr_power
    )
    warmup = checks.whole(f"warmup_steps of {name}", warmup_steps, 0)
    adapts = checks.one_of(f"base of {name}", base, ("sgd", "adamw")) == "adamw"
    if not adapts and (beta2, eps) != (None, None):
        raise SettingError(f'beta2 and eps of {name} have no effect on SGD; give base="adamw"')
    beta2 = setting(f"beta2 of {name}", 0.999 if beta2 is None else beta2, below=1)
    eps = setting(f"eps of {name}", 1e-8 if eps is None else eps)

    def formula(now: SimpleNamespace) -> Values:
        rate, direction, new = now.learning_rate, now.grad, {}
        if warmup:
            rate = rate * np.minimum(now.step / warmup, 1)
        if adapts:
            new["v"] = average(now.v, now.grad * now.grad, beta2)
            unbias = 1 / np.sqrt(warmed_up(beta2, now.step))
            direction = now.grad / (np.sqrt(new["v"]) * unbias + eps)
        lead = now.lead - rate * plus_decay(direction, now.param + now.offset, decay)
        peak = np.maximum(now.peak, rate)
        is_square = isinstance(of_rate, float) and of_rate == 2
        weight = np.square(peak) if is_square else peak**of_rate
        weight = weight * now.step**of_step if of_step else weight
        total = now.total + weight
        change = weight / np.maximum(total, 1e-36) * lead
        new |= {"lead": lead - change, "peak": peak, "total": total}
        return {"param": now.param + change, "offset": (1 - momentum) * new["lead"], **new}

    state = ["lead", "offset", "peak", "total", *["v"] * adapts]
    return rule_of(name, formula, learning_rate, state, offset="offset")
