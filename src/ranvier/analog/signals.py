"""The forward passes of converted layers, with effects on what enters and leaves each array."""

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ranvier.analog.kinds import is_product

INPUT_EFFECTS, OUTPUT_EFFECTS = "analog_input", "analog_output"
"""The children that hold what a converted layer does to its signals."""

computing: ContextVar[nn.Module | None] = ContextVar("computing", default=None)
"""The converted layer whose own forward pass is running."""


def has_effects(layer: nn.Module) -> bool:
    """Whether a layer has effects on its signals."""
    return INPUT_EFFECTS in layer._modules or OUTPUT_EFFECTS in layer._modules


def forward_for(kind: type[nn.Module]) -> Callable[..., Any] | None:
    """The forward pass of a converted layer, or None if its signals are out of reach."""
    if kind.forward is nn.MultiheadAttention.forward:
        return _attention
    if not is_product(kind):
        return None
    plain, count = kind.forward, 2 if issubclass(kind, nn.Bilinear) else 1
    names = ("input", *list(inspect.signature(plain).parameters)[1 : 1 + count])

    def product(layer: nn.Module, *args: Any, **kwargs: Any) -> Any:
        entering = [_affected(layer, INPUT_EFFECTS, x) for x in args[:count]]
        named = {
            key: _affected(layer, INPUT_EFFECTS, kwargs[key]) for key in kwargs if key in names
        }
        result = plain(layer, *entering, *args[count:], **{**kwargs, **named})
        return _affected(layer, OUTPUT_EFFECTS, result)

    @functools.wraps(plain)
    def forward(layer: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling() and computing.get() is layer:
            return plain(layer, *args, **kwargs)  # The signals have had their effects.
        return _within(layer, product, layer, *args, **kwargs)

    return forward


def surrounded(layer: nn.Module, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The result of a function that stands in for a layer's forward pass, with its effects."""
    entering = [_affected(layer, INPUT_EFFECTS, x) for x in args[:1]]
    return _affected(layer, OUTPUT_EFFECTS, _within(layer, forward, *entering, *args[1:], **kwargs))


def _within(layer: nn.Module, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_compiling():
        return function(*args, **kwargs)
    token = computing.set(layer)
    try:
        return function(*args, **kwargs)
    finally:
        computing.reset(token)


def _affected(layer: nn.Module, place: str, x: Any) -> Any:
    effects = layer._modules.get(place)
    return x if effects is None else effects(x)


def _attention(
    layer: nn.MultiheadAttention,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Attention whose four projections are arrays. The products of signals stay digital."""
    options = (key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal)
    if not (has_effects(layer) or has_effects(layer.out_proj)):
        return nn.MultiheadAttention.forward(layer, query, key, value, *options)
    is_swapped = layer.batch_first and query.ndim == 3
    projected = _within(layer, _projected, layer, query, key, value)
    query, key, value = (x.transpose(0, 1) if is_swapped else x for x in projected)
    # torch has no attention with all of these options but no projections, so it gets identities.
    identity = torch.eye(layer.embed_dim, dtype=query.dtype, device=query.device)
    mixed, weights = functional.multi_head_attention_forward(
        query,
        key,
        value,
        layer.embed_dim,
        layer.num_heads,
        in_proj_weight=None,
        in_proj_bias=None,
        bias_k=layer.bias_k,
        bias_v=layer.bias_v,
        add_zero_attn=layer.add_zero_attn,
        dropout_p=layer.dropout,
        out_proj_weight=identity,
        out_proj_bias=None,
        training=layer.training,
        key_padding_mask=key_padding_mask,
        need_weights=need_weights,
        attn_mask=attn_mask,
        use_separate_proj_weight=True,
        q_proj_weight=identity,
        k_proj_weight=identity,
        v_proj_weight=identity,
        average_attn_weights=average_attn_weights,
        is_causal=is_causal,
    )
    return layer.out_proj(mixed.transpose(0, 1) if is_swapped else mixed), weights


def _projected(layer: Any, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
    """The queries, keys and values. A tensor that serves as several of them enters once."""
    queries = _affected(layer, INPUT_EFFECTS, query)
    keys = queries if key is query else _affected(layer, INPUT_EFFECTS, key)
    values = keys if value is key else _affected(layer, INPUT_EFFECTS, value)
    joint, bias = layer.in_proj_weight, layer.in_proj_bias
    if joint is None:
        weights = (layer.q_proj_weight, layer.k_proj_weight, layer.v_proj_weight)
    else:
        weights = joint.chunk(3)
    biases = (None,) * 3 if bias is None else bias.chunk(3)
    return [
        _affected(layer, OUTPUT_EFFECTS, functional.linear(*operands))
        for operands in zip((queries, keys, values), weights, biases, strict=True)
    ]
