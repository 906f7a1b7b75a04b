"""A program as a plain differentiable function of torch tensors."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from ranvier.backends.torch.source import differentiable_source
from ranvier.errors import ProgramError
from ranvier.ir import Kind, Program
from ranvier.ir.prune import prune
from ranvier.ir.simplify import simplify

_FIXED_DTYPES = {Kind.BOOL: torch.bool, Kind.INT: torch.int64}


class TorchFunction:
    """Runs a program under autograd, and gives a list of its outputs.

    Each ``mapped`` input (by default, each input) may have leading axes before the shape that it
    was traced with, and those axes broadcast. So a program that was traced on scalars applies to
    tensors of any shape, and one that was traced on one trial applies to a minibatch. An output
    has the leading axes of the inputs that it depends on, and may share memory with them.

    The function pickles, and works under ``torch.compile``, ``torch.export`` and ``torch.func``.
    """

    def __init__(self, program: Program, mapped: Iterable[int] | None = None) -> None:
        positions = range(len(program.inputs)) if mapped is None else mapped
        self.source = differentiable_source(prune(simplify(program)), positions)
        self._dtypes = [_FIXED_DTYPES.get(node.kind) for node in program.inputs]
        self._load()

    def _load(self) -> None:
        # Autograd cannot save a tensor that was made in inference mode.
        with torch.inference_mode(False):
            self._run = self.source.load(lambda array: torch.from_numpy(array.copy()))

    def __getstate__(self) -> dict[str, Any]:
        return {"source": self.source, "_dtypes": self._dtypes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._load()

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __call__(
        self,
        *args: Tensor | float,
        like: Tensor | None = None,
        supplied: Sequence[Callable[..., Sequence[Tensor]]] = (),
    ) -> list[Tensor]:
        """The outputs for some tensors or numbers.

        Constants and numbers take the dtype and device of ``like``, or else of the first float
        tensor. ``supplied`` holds the functions that the program calls through ``Supplied``.
        """
        if len(args) != len(self._dtypes):
            raise ProgramError(f"the program takes {len(self._dtypes)} tensors, not {len(args)}")
        dtype, device = _setting(args if like is None else [like])
        tensors = [
            arg if isinstance(arg, Tensor) else torch.tensor(arg, dtype=own or dtype, device=device)
            for arg, own in zip(args, self._dtypes, strict=True)
        ]
        return self._run(*tensors, dtype, device, supplied)


def _setting(args: Sequence[object]) -> tuple[torch.dtype, torch.device | None]:
    device = None
    for arg in args:
        if isinstance(arg, Tensor):
            if arg.is_floating_point():
                return arg.dtype, arg.device
            device = arg.device
    return torch.get_default_dtype(), device
