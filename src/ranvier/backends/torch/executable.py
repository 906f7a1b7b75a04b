"""A program run on torch tensors without autograd: what ``ExecutionMode.PyTorch`` does."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ranvier.backends.base import Executable
from ranvier.backends.torch.memory import fresh_outputs
from ranvier.backends.torch.source import inference_source
from ranvier.errors import ModeError
from ranvier.ir import Array, Op, Program
from ranvier.ir.callback import callbacks, one_run


def usable_device(name: str, precision: str) -> torch.device:
    """The device of this name, or a ``ModeError`` if it cannot hold numbers here."""
    try:
        device = torch.device(name)
        if device.type == "mps" and precision == "float64":
            raise ModeError(
                f"device={name!r} cannot compute in float64, which Apple's GPUs lack; give the "
                'composition dtype="float32", or device="cpu"'
            )
        torch.zeros(1, dtype=getattr(torch, precision), device=device).cpu()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise ModeError(f"device={name!r} cannot compute in {precision} here: {reason}") from None
    return device


class TorchExecutable(Executable):
    """A program as torch calls on one device."""

    def __init__(self, program: Program, precision: str, device: str = "cpu") -> None:
        super().__init__(program, precision)
        self._dtype, self._device = getattr(torch, precision), usable_device(device, precision)
        self.source = inference_source(program, self._device)
        self._function = self.source.load(self._constant)
        if callbacks(program):
            self._function = one_run()(self._function)
        self._fresh = fresh_outputs(program)
        # A foreign function may use autograd, which refuses tensors made in inference mode.
        has_foreign = any(node.op is Op.FOREIGN for node in program.all_nodes())
        self._mode = torch.no_grad if has_foreign else torch.inference_mode

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array if array.flags.writeable else array.copy()).to(self._device)

    def _constant(self, array: Array) -> Tensor:
        with np.errstate(over="ignore"):
            return self._tensor(array.astype(self.precision) if array.dtype.kind == "f" else array)

    def _run(self, args: Sequence[Array]) -> list[Array]:
        with self._mode():
            outputs = self._function(*map(self._tensor, args), self._dtype, self._device, ())
        return [
            np.array(output.cpu().numpy(), order="C", copy=None if at in self._fresh else True)
            for at, output in enumerate(outputs)
        ]
