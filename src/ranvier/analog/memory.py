"""Models of the devices that hold weights."""

from ranvier.analog.effect import RandomLayer, Shared, Switch
from ranvier.functions import effects


class PhaseChangeMemory(RandomLayer):
    """Weights as phase-change devices give them, ``time`` seconds after they were programmed.

    ``programming_noise``, ``drift`` and ``read_noise`` multiply the measured sizes, so 0 removes
    one; ``compensate`` rescales the weights against drift. In training each call programs the
    devices anew. In eval they keep their state, which the seed fixes, so one layer is one array:
    give each weight a layer of its own, as ``convert`` does.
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
