"""The signals of Hutchinson's estimate of curvature, for rules that run as torch optimizers."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ranvier.errors import GradientError
from ranvier.updates import Rule
from ranvier.updates.operations import HESSIAN_PRODUCT, RADEMACHER


def curvature_signals(
    rules: Mapping[Tensor, Rule], loss: object
) -> dict[Tensor, dict[str, Tensor]]:
    """For each parameter, random signs and, if its rule asks, the Hessian's product with them."""
    curved = {parameter: rule for parameter, rule in rules.items() if HESSIAN_PRODUCT in rule.asks}
    found = {}
    with torch.enable_grad():
        slopes = dict(zip(curved, _attached_gradients(curved, loss), strict=True)) if curved else {}
        for parameter in rules:
            bits = torch.randint(0, 2, parameter.shape, device=parameter.device)
            signs = bits.to(parameter.dtype) * 2 - 1
            found[parameter] = {RADEMACHER: signs}
            if parameter in slopes:
                found[parameter][HESSIAN_PRODUCT] = _product(slopes[parameter], parameter, signs)
    return found


def _attached_gradients(rules: Mapping[Tensor, Rule], loss: object) -> list[Tensor | None]:
    """Gradients that can be differentiated again: the parameters' own, or else the loss's."""
    slopes = [parameter.grad for parameter in rules]
    if any(slope is not None and slope.requires_grad for slope in slopes):
        return slopes
    refusal = GradientError(
        f"{next(iter(rules.values()))!r} reads {HESSIAN_PRODUCT}, which needs the graph of the "
        "loss; call loss.backward(retain_graph=True), and then step(loss=loss)"
    )
    if not isinstance(loss, Tensor):
        raise refusal
    try:
        return list(torch.autograd.grad(loss, list(rules), create_graph=True, allow_unused=True))
    except RuntimeError as error:
        raise refusal from error


def _product(slope: Tensor | None, parameter: Tensor, signs: Tensor) -> Tensor:
    if slope is None or not slope.requires_grad:
        return torch.zeros_like(parameter)
    (product,) = torch.autograd.grad(
        slope, parameter, signs, retain_graph=True, allow_unused=True, materialize_grads=True
    )
    return product
