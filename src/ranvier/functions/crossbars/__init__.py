"""Crossbars: arrays of devices that are read through converters and written by pulses."""

from ranvier.functions.crossbars.compounds import (
    ChoppedTransferCompound,
    MixedPrecisionCompound,
    TransferCompound,
)
from ranvier.functions.crossbars.crossbar import Crossbar
from ranvier.functions.crossbars.devices import (
    ConstantStepDevice,
    ExpStepDevice,
    LinearStepDevice,
    PulsedDevice,
    SoftBoundsDevice,
)
from ranvier.functions.crossbars.pulses import UpdateParameters
from ranvier.functions.crossbars.reading import (
    BoundManagementType,
    IOParameters,
    NoiseManagementType,
    WeightNoiseType,
)

__all__ = [
    "BoundManagementType",
    "ChoppedTransferCompound",
    "ConstantStepDevice",
    "Crossbar",
    "ExpStepDevice",
    "IOParameters",
    "LinearStepDevice",
    "MixedPrecisionCompound",
    "NoiseManagementType",
    "PulsedDevice",
    "SoftBoundsDevice",
    "TransferCompound",
    "UpdateParameters",
    "WeightNoiseType",
]
