"""PsyNeuLink's ``.pnl`` format: a torch archive that holds a pickled dict of matrices."""

import io
import math
import pickle
import pickletools
import threading
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ranvier import checks
from ranvier.errors import FileError
from ranvier.ir import Array
from ranvier.storage.atomic import write_atomically
from ranvier.storage.reading import read_bytes, reading

MOST_MATRICES = 10_000

_MOST_INSTRUCTIONS = 50 * MOST_MATRICES
_MOST_RECORDS = 16 + MOST_MATRICES
_NUMBERS = ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1")
_ENCODE = "_codecs encode"

_allow_list_lock = threading.Lock()


class _Inert:
    """Stands in for NumPy's array and dtype, which would trust whatever the file gives them."""

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments
        self.state: Any = None

    def __setstate__(self, state: object) -> None:
        self.state = state

    def array(self) -> Array:
        """The array that was pickled, if it holds plain numbers."""
        _, shape, dtype, is_fortran, data = self.state
        code, byte_order = dtype.arguments[0], dtype.state[1]
        if code not in _NUMBERS or byte_order not in ("<", ">", "|"):
            raise ValueError(f"it holds values of type {checks.shown(code)}, not real numbers")
        flat = np.frombuffer(data, byte_order + code)
        if flat.size != math.prod(map(float, shape)):
            raise ValueError("a matrix does not fill its shape")
        return flat.reshape(shape, order="F" if is_fortran else "C")


_ALLOWED = (
    "numpy._core.multiarray _reconstruct",
    "numpy.core.multiarray _reconstruct",
    "numpy ndarray",
    "numpy matrix",
    "numpy dtype",
)
# Torch reads these itself. Their numbers are records of the archive, so they cannot outgrow it.
_OF_TENSORS = (
    "collections OrderedDict",
    "torch._utils _rebuild_tensor_v2",
    "torch._utils _rebuild_parameter",
    *(f"torch {kind}Storage" for kind in ("Double", "Float", "Half", "Long", "Int")),
)

_NEEDS_TORCH = "a .pnl file, unlike a checkpoint(),"


def write_matrices(path: Path, matrices: Mapping[str, Array]) -> None:
    """Write matrices by name, in float64."""
    checks.require_torch(_NEEDS_TORCH)
    import torch

    if len(matrices) > MOST_MATRICES:
        raise FileError(
            f"a weight file holds at most {MOST_MATRICES} matrices, not {len(matrices)}"
        )
    archive = io.BytesIO()
    try:
        torch.save({name: np.array(m, float, order="C") for name, m in matrices.items()}, archive)
    except OverflowError:
        raise FileError("a matrix is too large for the .pnl format; use checkpoint()") from None
    write_atomically(path, archive.getvalue())


def read_matrices(path: Path, most_bytes: int) -> dict[str, Array]:
    """The matrices in a file by name, which may have been NumPy's or torch's. Do not edit them."""
    checks.require_torch(_NEEDS_TORCH)
    from torch import Tensor

    with reading(path, "a .pnl weight file for this composition"):
        data = read_bytes(path, most_bytes)
        _screen(_pickle_in(data))
        found = _unpickle(data)
        if not isinstance(found, dict) or not all(
            isinstance(name, str) and isinstance(value, _Inert | Tensor)
            for name, value in found.items()
        ):
            raise ValueError("it does not hold a dict of matrices by name")
        return {
            name: x.array() if isinstance(x, _Inert) else x.detach().numpy()
            for name, x in found.items()
        }


def _pickle_in(data: bytes) -> bytes:
    """The archive's pickle. Unlike torch, zipfile verifies its checksum."""
    if not data.startswith(b"PK"):
        raise ValueError("it is not a torch archive. If it is a checkpoint, use ranvier.restore()")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        records = archive.infolist()
        pickles = [record for record in records if record.filename.endswith(".pkl")]
        if len(pickles) != 1 or len(records) > _MOST_RECORDS:
            raise ValueError("it is an archive of something other than matrices")
        if any(record.compress_type != zipfile.ZIP_STORED for record in records):
            raise ValueError("it is compressed, which torch's archives are not")
        if sum(record.file_size for record in records) > len(data):
            raise ValueError("its records overlap")
        return archive.read(pickles[0])


def _screen(code: bytes) -> None:
    """Refuse what torch would allow, but matrices do not need: some of it takes any memory."""
    memo: dict[int, tuple[str, Any]] = {}
    steps: list[tuple[str, Any]] = []
    for count, (opcode, argument, _) in enumerate(pickletools.genops(code)):
        if count > _MOST_INSTRUCTIONS:
            raise ValueError(f"it holds more than the limit of {MOST_MATRICES} matrices")
        if opcode.name == "GLOBAL" and argument not in (*_ALLOWED, *_OF_TENSORS, _ENCODE):
            name = checks.shown(str(argument).replace(" ", "."))
            raise ValueError(f"it asks for {name}, but may hold only matrices")
        if opcode.name.endswith("BINPUT"):
            memo[argument] = steps[-1]  # type: ignore[index]
        elif opcode.name.endswith("BINGET"):
            steps.append(memo[argument])  # type: ignore[index]
        else:
            steps.append((opcode.name, argument))
    # Protocol 2 spells bytes as encode(text, "latin1"). Other codecs, or reuse, multiply the size.
    encoded = 0
    for position, step in enumerate(steps):
        if step == ("GLOBAL", _ENCODE):
            (_, text), *rest = steps[position + 1 : position + 5]
            encoded += len(text)
            is_plain = rest == [("BINUNICODE", "latin1"), ("TUPLE2", None), ("REDUCE", None)]
            if not is_plain or encoded > len(code):
                raise ValueError("its numbers are not stored as plain bytes")


def _unpickle(data: bytes) -> object:
    import torch
    from torch import serialization

    allowed: list[Any] = [(_Inert, name.replace(" ", ".")) for name in _ALLOWED]
    # The list is torch's, for the whole process. What the user has put there must not apply here.
    with _allow_list_lock:
        theirs = serialization.get_safe_globals()
        serialization.clear_safe_globals()
        try:
            serialization.add_safe_globals(allowed)
            return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            # Torch's own message advises weights_only=False, which would run the file's code.
            raise ValueError("it holds something other than matrices") from None
        finally:
            serialization.clear_safe_globals()
            serialization.add_safe_globals(theirs)
