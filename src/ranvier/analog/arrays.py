"""The effects on one array of weights. In eval, it keeps what does not change between reads."""

import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ranvier.analog import draws
from ranvier.analog.effect import EffectLayer, RandomLayer
from ranvier.analog.kernel import is_differentiated, is_plain
from ranvier.analog.sequential import Sequential
from ranvier.analog.stages import Stages
from ranvier.analog.tracing import function_of
from ranvier.functions.base import Function
from ranvier.functions.custom import Chain, ColumnScaledChain
from ranvier.functions.effects.base import is_on

_FEWEST_KEPT = 1024
"""Fewer weights are read in less time than it takes to cut a formula and to check what is kept."""


class _Programmed(NamedTuple):
    """Weights after the effects that draw nothing, and the lasting part of the next effect."""

    settings: list[object]
    weights: Tensor
    peaks: Tensor | None
    settled: int
    """How many layers the weights have passed."""
    values: list[Tensor]
    stages: Stages | None


class WeightArray(Sequential):
    """Effects on weights. With ``is_scaled``, those of each output unit meet them with a peak of 1.

    The first axis of the weights runs over the output units. With ``input_groups`` it runs over
    that many groups of inputs, and the second over the units of a group.
    """

    is_learning = True
    """Whether the network is training, which its ``PseudoParameter`` tells it."""
    _programmed: _Programmed | None = None

    def __init__(
        self, *effects: nn.Module, is_scaled: bool = False, input_groups: int | None = None
    ) -> None:
        super().__init__(*effects)
        self.is_scaled, self.input_groups = is_scaled, input_groups

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_programmed": None}

    def forward(self, weights: Tensor) -> Any:
        """The weights as they are read."""
        if self._may_keep(weights):
            return self._read(self._programmed_with(weights))
        if self._programmed is not None and not torch.compiler.is_compiling():
            self._programmed = None
        shares, peaks = self._shares(weights)
        read = super().forward(shares)
        return read if peaks is None else read * peaks

    def as_function(self) -> Function:
        """The same for a projection's matrix, which has a column for each unit."""
        functions = [function_of(layer) for layer in self]
        return ColumnScaledChain(functions) if self.is_scaled else Chain(functions)

    def _shares(self, weights: Tensor) -> tuple[Tensor, Tensor | None]:
        """Each weight over the largest magnitude among those of its unit, and that magnitude."""
        if not self.is_scaled:
            return weights, None
        sizes, groups = weights.abs(), self.input_groups
        if groups is None:
            peaks = sizes.amax(tuple(range(1, sizes.ndim)), keepdim=True)
        else:
            grouped = sizes.reshape(groups, -1, *sizes.shape[1:])
            peaks = grouped.amax((1, *range(3, grouped.ndim)), keepdim=True)
            peaks = peaks.squeeze(1).repeat_interleave(len(weights) // groups, 0)
        return weights / torch.where(peaks == 0, 1, peaks), peaks

    def _may_keep(self, weights: Tensor) -> bool:
        if self.is_learning or not is_plain(weights) or is_differentiated(weights):
            return False
        self._prepare()
        return weights.numel() >= _FEWEST_KEPT and self.forward_graph.is_chain

    def _programmed_with(self, weights: Tensor) -> _Programmed:
        """What was kept, unless the weights or a setting have changed since."""
        layers: list[Any] = list(itertools.takewhile(_is_formula, self))
        settings = [weights.dtype, weights.device, self.is_scaled, *map(_settings_of, layers)]
        kept = self._programmed
        # Edits through ``.data`` leave no other trace, so the weights themselves are compared.
        if kept is not None and kept.settings == settings and torch.equal(kept.weights, weights):
            return kept
        self._programmed = None
        x, peaks = self._shares(weights := weights.clone())
        settled = list(itertools.takewhile(lambda layer: not _draws(layer), layers))
        for layer in settled:
            x = layer(x)
        values, stages = [x], None
        if len(settled) < len(layers) and _has_stages(device := layers[len(settled)], x):
            stages = Stages(device.program(), [draw.is_lasting for draw in device.effect.draws])
            # Lasting draws depend on the seed alone, so a copy spares the stream a step.
            lasting = _drawn(device, x, device.stream.clone(), stages.lasting)
            values = stages.shared(x.reshape(len(x), -1), lasting)
        self._programmed = _Programmed(settings, weights, peaks, len(settled), values, stages)
        return self._programmed

    def _read(self, kept: _Programmed) -> Tensor:
        layers = self[kept.settled :]
        if kept.stages is None:
            x = kept.values[0]
            x = x if layers and _is_formula(layers[0]) else x.clone()
        else:
            device, *layers = layers
            fresh = _drawn(device, kept.weights, device.stream, kept.stages.fresh)
            x = kept.stages.read(kept.values, fresh).reshape(kept.weights.shape)
            x = x if fresh else x.clone()
        for layer in layers:
            x = layer(x)
        if kept.peaks is None:
            return x
        return x * kept.peaks if layers else x.mul_(kept.peaks)


def _is_formula(layer: Any) -> bool:
    """Whether calling a layer runs its effect's formula, and nothing else."""
    if not isinstance(layer, EffectLayer) or layer._forward_hooks or layer._forward_pre_hooks:
        return False
    return type(layer).forward is EffectLayer.forward and not layer._has_other_forward()


def _draws(layer: Any) -> bool:
    return isinstance(layer, RandomLayer) and is_on(layer.enabled, layer.is_learning)


def _has_stages(layer: Any, x: Tensor) -> bool:
    is_wide = x.dtype in (torch.float32, torch.float64)
    has_lasting = any(draw.is_lasting for draw in layer.effect.draws)
    return has_lasting and not layer.is_learning and is_wide and x.ndim > 1


def _settings_of(layer: Any) -> object:
    """All that a layer's lasting results depend on. Any change of a setting makes a new kernel."""
    stream = getattr(layer, "stream", None)
    seed = None if stream is None else int(stream[draws.SEED])
    return layer._kernel, seed, getattr(layer, "is_learning", None)


def _drawn(layer: Any, like: Tensor, stream: Tensor, numbers: list[int]) -> list[Tensor]:
    drawn = draws.drawn(layer.effect.draws, like, stream, is_learning=False, numbers=numbers)
    return [tensor.reshape(len(like), -1) for tensor in drawn]
