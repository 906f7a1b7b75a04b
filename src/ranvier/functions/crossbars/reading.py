"""Reading a tile: converters, noise, and the scaling that keeps signals within their range."""

from enum import StrEnum
from typing import Any

import numpy as np

from ranvier import ir
from ranvier.component import Scope
from ranvier.errors import SettingError
from ranvier.functions.crossbars.parts import Number, Part, positive
from ranvier.functions.options import flag, one_of
from ranvier.ir import Node, Op, Operand
from ranvier.ir.random import fold, normal

# Each retry doubles a factor, which no float survives for longer.
_MOST_RETRIES = 1024

_TIE_GRID = 2.0**16


class NoiseManagementType(StrEnum):
    """What a sample's inputs are divided by before a read, and its outputs multiplied by after."""

    ABS_MAX = "ABS_MAX"
    NONE = "NONE"
    CONSTANT = "CONSTANT"
    MAX = "MAX"
    ABS_MAX_NP_SUM = "ABS_MAX_NP_SUM"


class BoundManagementType(StrEnum):
    """How a read is repeated with smaller inputs when an output has been clipped."""

    NONE = "NONE"
    ITERATIVE = "ITERATIVE"
    ITERATIVE_WORST_CASE = "ITERATIVE_WORST_CASE"


class WeightNoiseType(StrEnum):
    """How the noise of each read depends on the weights."""

    NONE = "NONE"
    ADDITIVE_CONSTANT = "ADDITIVE_CONSTANT"
    PCM_READ = "PCM_READ"


def _spacing(bound: Operand, resolution: Operand) -> Node:
    """The distance between a converter's levels. Up to 0, it does not round."""
    share = ir.as_node(resolution)
    return 2 * bound * ir.where(share > 1, 1 / share, share)


def _rounded(x: Node, spacing: Node) -> Node:
    # Signals that have been through a converter often fall on a tie, give or take their last bit,
    # in which modes may differ. So whatever is next to a tie is first put on it.
    levels = ir.apply(Op.ROUND, x * (_TIE_GRID / spacing)) / _TIE_GRID
    return ir.where(spacing > 0, spacing * ir.apply(Op.ROUND, levels), x)


class IOParameters(Part):
    """How a tile is read in one direction. Each sample is scaled, converted and read by itself.

    Args:
        is_perfect: Whether the read is the exact product, with none of the rest.
        inp_bound: The largest input of the DAC. Only without noise management can it differ from 1.
        inp_res: The DAC's step as a share of its range; above 1, the number of steps; up to 0, it
            does not round.
        inp_noise: The deviation of the noise on each input, after the DAC.
        out_bound: The largest output of the ADC.
        out_res: The ADC's step, given as ``inp_res`` is.
        out_noise: The deviation of the noise on each output, before the ADC.
        w_noise: The deviation of the noise on each weight, anew in each read.
        w_noise_type: A ``WeightNoiseType``, or its name.
        ir_drop: How much of the wires' voltage drop applies, where 1 is the physical amount.
        ir_drop_g_ratio: The conductance of a wire between two devices, over a device's largest.
        noise_management: A ``NoiseManagementType``, or its name.
        nm_thres: The scale of CONSTANT, and an upper limit for the other scales. 0 is none.
        nm_assumed_wmax: The weight that a worst case assumes.
        bound_management: A ``BoundManagementType``, or its name. By default it is ITERATIVE for a
            forward read, and NONE for any other.
        max_bm_factor: Retries end once the inputs have shrunk by more than this.
        max_bm_res: They also end once the DAC's step is more than this share of the largest input.
    """

    inp_bound, inp_res, inp_noise = positive(1.0), Number(1 / 126), Number(0.0, 0)
    out_bound, out_res, out_noise = positive(12.0), Number(1 / 510), Number(0.06, 0)
    w_noise = Number(0.0, 0)
    ir_drop, ir_drop_g_ratio = Number(0.0, 0), positive(1 / 0.35 / 5e-6)
    nm_thres, nm_assumed_wmax = Number(0.0, 0), positive(0.6)
    max_bm_factor, max_bm_res = Number(1000.0, 1), positive(0.25)

    is_perfect = flag(False)
    w_noise_type = one_of(*WeightNoiseType)
    noise_management = one_of(*NoiseManagementType)
    bound_management = one_of(None, *BoundManagementType)

    def _lacks_for(self, name: str) -> str | None:
        is_scaled = self.noise_management != NoiseManagementType.NONE
        if self.is_perfect:
            return "is_perfect=False"
        if name == "w_noise" and self.w_noise_type == WeightNoiseType.NONE:
            return 'a w_noise_type, such as "ADDITIVE_CONSTANT"'
        if name == "inp_bound" and is_scaled:
            return 'noise_management="NONE"'
        if name == "nm_thres" and not is_scaled:
            return "a noise_management"
        if name.startswith("max_bm") and self.bound_management == BoundManagementType.NONE:
            return "a bound_management"
        return None

    def _check_arguments(self) -> None:
        for name, default in self.settings.items() if self.is_perfect else ():
            if name != "is_perfect" and getattr(self, name) != default:
                raise SettingError(f"{name} of {self!r} needs is_perfect=False; drop one of them")

    def read(
        self, x: Node, weights: Node, key: Node, scope: Scope, *, is_forward: bool = False
    ) -> Node:
        """``x @ weights`` as one tile computes it.

        Args:
            x: A row for each sample.
            weights: The tile's part of the matrix.
            key: The random key of this read.
            scope: Gives the parameters.
            is_forward: Whether this is the forward pass, which has bound management by default.
        """
        if self.is_perfect:
            return x @ weights
        io, scale = self.numbers(scope), self._scale(x, scope)
        management = self.bound_management or ("ITERATIVE" if is_forward else "NONE")
        # The first read stands outside the loop, so that a minibatch takes it as one product.
        y, is_clipped = self._once(x, scale, weights, fold(key, 0), io)
        if management == BoundManagementType.NONE:
            return y
        spacing = _spacing(io.inp_bound, io.inp_res)
        finest = ir.where(spacing > 0, io.max_bm_res / spacing, np.inf)
        most = ir.apply(Op.MIN, finest, io.max_bm_factor)

        def retry(carries: list[Node]) -> tuple[Node, list[Node]]:
            number, factor, y, is_due = carries
            factor = 2 * factor
            if management == BoundManagementType.ITERATIVE_WORST_CASE:
                worst = _worst_case(x, scale, io) / scale
                factor = ir.where((number == 1) & (worst > 1), worst, factor)
            new, is_clipped = self._once(x, scale * factor, weights, fold(key, number), io)
            again = is_due & is_clipped & (factor <= most)
            return again.any(), [number + 1, factor, ir.where(is_due, new, y), again]

        start = [ir.constant(1), ir.full(is_clipped.type._replace(kind=y.kind), 1), y, is_clipped]
        return ir.while_loop(retry, is_clipped.any(), start, limit=_MOST_RETRIES)[1][2]

    def _scale(self, x: Node, scope: Scope) -> Node:
        io, largest = self.numbers(scope), abs(x).max(1, keepdims=True)
        limit = ir.as_node(io.nm_thres)
        match self.noise_management:
            case NoiseManagementType.NONE | NoiseManagementType.CONSTANT:
                return ir.where(limit > 0, limit, 1.0)
            case NoiseManagementType.MAX:
                highest = x.max(1, keepdims=True)
                largest = ir.where(highest > 0, highest, largest)
        largest = ir.where((limit > 0) & (largest > limit), limit, largest)
        is_cautious = self.noise_management == NoiseManagementType.ABS_MAX_NP_SUM
        return _worst_case(x, largest, io) if is_cautious else largest

    def _once(self, x: Node, scale: Node, weights: Node, key: Node, io: Any) -> tuple[Node, Node]:
        """One read, and for each sample whether it clipped an output."""
        x = _rounded(x * ir.where(scale > 0, 1 / scale, 0.0), _spacing(io.inp_bound, io.inp_res))
        x = ir.clip(x, -io.inp_bound, io.inp_bound)
        if isinstance(io.inp_noise, Node):
            x = x + io.inp_noise * normal(fold(key, 0), x.shape)
        y = x @ weights
        if isinstance(io.ir_drop, Node):
            y = y - io.ir_drop * _voltage_drop(x, weights, io.ir_drop_g_ratio)
        if self.w_noise_type != WeightNoiseType.NONE:
            is_constant = self.w_noise_type == WeightNoiseType.ADDITIVE_CONSTANT
            power = (x * x).sum(1, keepdims=True) if is_constant else (x * x) @ abs(weights)
            y = y + io.w_noise * ir.sqrt(power) * normal(fold(key, 1), y.shape)
        y = y + io.out_noise * normal(fold(key, 2), y.shape)
        y = _rounded(y, _spacing(io.out_bound, io.out_res))
        # Rounding may leave the last level a hair beyond the bound, which is no clipping.
        is_clipped = abs(y).max(1, keepdims=True) > io.out_bound * (1 + 1e-6)
        return ir.clip(y, -io.out_bound, io.out_bound) * scale, is_clipped


def _worst_case(x: Node, least: Node, io: Any) -> Node:
    """The scale at which no output could clip, as far as the DAC's resolution allows."""
    up, down = (ir.maximum(side, 0.0).sum(1, keepdims=True) for side in (x, -x))
    safe = ir.maximum(up, down) * io.nm_assumed_wmax / io.out_bound
    spacing = _spacing(io.inp_bound, io.inp_res)
    finest = ir.where(spacing > 0, least * io.max_bm_res / spacing, np.inf)
    return ir.maximum(least, ir.apply(Op.MIN, safe, finest))


def _voltage_drop(x: Node, weights: Node, ratio: Operand) -> Node:
    """What the wires' resistance takes from each output. The first input is next to the ADC."""
    count = len(weights)
    load = count * (abs(x) @ abs(weights)) / ratio
    exposure = 1 - (1 - np.arange(count) / count) ** 2
    drop: Node = load * (1 / 2 - load * (1 / 5 - load / 20)) * ((x * exposure) @ weights)
    return drop
