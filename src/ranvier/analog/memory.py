"""Models of the devices that hold weights."""

from ranvier.analog.effect import RandomLayer, Shared, Switch
from ranvier.functions import effects


class PhaseChangeMemory(RandomLayer):
    """The noise and drift of weights that are stored in phase-change memory (PCM).

    In training each call programs the devices anew. In eval they keep their state, so one layer is
    one array: give each weight matrix a layer of its own, as ``convert`` does.

    Args:
        time: The seconds since the devices were programmed.
        programming_noise: A factor on the measured error of programming. 0 removes it.
        drift: A factor on the measured drift of conductance. 0 removes it.
        read_noise: A factor on the measured noise of each read. 0 removes it.
        compensate: Whether to rescale all weights together against drift.
        seed: Fixes the devices and their noise. None takes one from torch's global generator.
        enabled: True, False, or "training" or "evaluation" to act in that mode alone.
    """

    time = Shared[float]()
    programming_noise = Shared[float]()
    drift = Shared[float]()
    read_noise = Shared[float]()
    compensate = Shared[bool]()
    mixes_samples = True
    shown = ("time", "programming_noise", "drift", "read_noise", "compensate")

    def __init__(
        self,
        time: float = 0.0,
        *,
        programming_noise: float = 1.0,
        drift: float = 1.0,
        read_noise: float = 1.0,
        compensate: bool = True,
        seed: int | None = None,
        enabled: Switch = True,
    ) -> None:
        super().__init__(
            effects.PhaseChangeMemory(),
            seed,
            enabled,
            time=time,
            programming_noise=programming_noise,
            drift=drift,
            read_noise=read_noise,
            compensate=compensate,
        )
