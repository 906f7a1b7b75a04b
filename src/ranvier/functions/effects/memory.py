"""Weights kept in phase-change memory.

The fits are those of Nandakumar et al. (ICECS 2019) and Joshi et al. (Nature Communications 11,
2473, 2020), as aihwkit documents them. Conductances here are fractions of the largest, 25 µS.
"""

from ranvier import checks, ir
from ranvier.component import Parameter, Setting
from ranvier.functions.base import is_constant
from ranvier.functions.effects.base import Draw, RandomEffect
from ranvier.functions.effects.normalization import peak
from ranvier.ir import Node, Operand
from ranvier.ir.approximations import polynomial

_LARGEST_MICROSIEMENS = 25.0
_FIRST_READ_SECONDS = 20.0
_READ_PULSE_SECONDS = 250e-9
# Keeps logarithms and quotients finite. The fits have reached their limits long before it.
_TINY = 1e-9


def programmed(target: Node, normal: Node, strength: Operand) -> Node:
    """The conductance that a device has just after it was programmed."""
    spread = polynomial(target, (0.26348, 1.9650, -1.1731)) / _LARGEST_MICROSIEMENS
    return ir.maximum(target + normal * spread * strength, 0.0)


def drift_exponent(target: Node, normal: Node) -> Node:
    """The power of time by which a device loses conductance."""
    level = ir.log(ir.maximum(target, _TINY))
    mean = ir.clip(0.0244 - 0.0155 * level, 0.049, 0.1)
    spread = ir.clip(-0.0059 - 0.0125 * level, 0.008, 0.045)
    return abs(mean + normal * spread)


def read_spread(conductance: Node, seconds: Operand) -> Node:
    """The standard deviation of a read, relative to its mean.

    It follows the programmed conductance, as aihwkit's code does; its documents use the target.
    """
    level = ir.clip(0.0088 * ir.exp(-0.65 * ir.log(ir.maximum(conductance, _TINY))), 0.0, 0.2)
    return level * ir.sqrt(ir.log((seconds + _READ_PULSE_SECONDS) / (2 * _READ_PULSE_SECONDS)))


class PhaseChangeMemory(RandomEffect):
    """Each weight as the difference of two devices, read ``time`` seconds after programming.

    The largest weight gets the largest conductance. ``programming_noise``, ``drift`` and
    ``read_noise`` multiply the measured sizes, so 0 removes one. ``compensate`` restores the summed
    magnitude of the outputs for one-hot probes. Each step of learning programs the devices anew;
    otherwise only the read noise changes from one use to the next.
    """

    time = Parameter(0.0, low=0)
    programming_noise = Parameter(1.0, low=0)
    drift = Parameter(1.0, low=0)
    read_noise = Parameter(1.0, low=0)
    compensate = Setting(checks.flag)
    settings = {**RandomEffect.settings, "compensate": True}  # noqa: RUF012

    # For each device of a pair: its programming, its drift and this read.
    draws = (Draw("normal", is_lasting=True), Draw("normal", is_lasting=True), Draw("normal")) * 2

    def formula(
        self,
        x: Node,
        *normals: Node,
        time: Operand,
        programming_noise: Operand,
        drift: Operand,
        read_noise: Operand,
    ) -> Node:
        """The weights as they are read."""
        seconds, largest = time + _FIRST_READ_SECONDS, peak(x)
        age = ir.log(seconds / _FIRST_READ_SECONDS)

        def device(share: Node, writing: Node, drifting: Node, reading: Node) -> tuple[Node, Node]:
            target = ir.maximum(share, 0.0)
            fresh = programmed(target, writing, programming_noise)
            aged = fresh * ir.exp(drift_exponent(target, drifting) * (-age * drift))
            if is_constant(read_noise, 0):
                return fresh, aged
            noise = reading * read_spread(fresh, seconds) * read_noise
            return fresh, ir.maximum(aged + aged * noise, 0.0)

        fresh_plus, plus = device(x / largest, *normals[:3])
        fresh_minus, minus = device(-(x / largest), *normals[3:])
        read = plus - minus
        unit = abs(x).max(keepdims=True)  # Weights that are all zero are read as zero.
        if not self.compensate:
            return read * unit
        before, after = (abs(w).sum(keepdims=True) for w in (fresh_plus - fresh_minus, read))
        return read * (unit * before / ir.maximum(after, _TINY))
