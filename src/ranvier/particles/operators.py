"""Make functions of tensors into the operators of products, which respect each ``ParamConfig``."""

from collections.abc import Callable

import torch
from torch import nn

from ranvier import checks
from ranvier.particles.copying import parameter_like
from ranvier.particles.species import ParamConfig

UnaryOperator = Callable[[nn.Parameter, ParamConfig], torch.Tensor]
BinaryOperator = Callable[[nn.Parameter, nn.Parameter, ParamConfig], torch.Tensor]


def unary_lambda_wrapper(fn: Callable[[nn.Parameter], torch.Tensor]) -> UnaryOperator:
    """An argument for ``unary_operator`` that applies ``fn(param)`` to operational parameters."""
    _require_function(fn)
    return lambda param, config: _result(fn, config, param)


def binary_lambda_wrapper(
    fn: Callable[[nn.Parameter, nn.Parameter], torch.Tensor],
) -> BinaryOperator:
    """An argument for ``binary_operator`` that applies ``fn(left, right)`` to operational ones."""
    _require_function(fn)
    return lambda left, right, config: _result(fn, config, left, right)


def _require_function(fn: object) -> None:
    if not callable(fn):
        raise checks.refuse("fn", "a function of tensors", fn)


def _result(
    fn: Callable[..., torch.Tensor], config: ParamConfig, own: nn.Parameter, *others: nn.Parameter
) -> torch.Tensor:
    if config.is_shared:
        return own
    values = fn(own, *others) if config.operational else own.clone()
    if not isinstance(values, torch.Tensor):
        raise checks.refuse("the result of fn", "a tensor", values)
    return parameter_like(own, values.detach())
