"""Which array of a weight file is the matrix or the bias of which projection."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from ranvier import checks
from ranvier.component import Slot
from ranvier.errors import FileError
from ranvier.graph.control import ControlMechanism
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.projections import MappingProjection, weights_name
from ranvier.ir import Array
from ranvier.keywords import MATRIX
from ranvier.lowering.network import Network
from ranvier.storage import pnl

# After learning, PsyNeuLink also saves the identity matrices into its own loss nodes.
_LOSS_KEY = re.compile(r"MappingProjection from .* to LOSS for .*\[(SAMPLE|TARGET)\](-\d+)?")

_SPARE_BYTES = 16 << 20


def keys_of(network: Network) -> dict[Slot, str]:
    """The name of each matrix and bias in a file, after those of the compositions around it."""
    paths = {}
    for projection in network.projections:
        path, owner = network.path_name(projection), projection.receiver.owner
        if _is_recurrent(projection) and not projection.has_own_name:
            path = f"{path.removesuffix(projection.name)}{owner.name} recurrent projection"
        paths[projection] = path
    keys = _by_slot(paths)
    for key, count in Counter(keys.values()).items():
        if count > 1:
            raise FileError(
                f"{count} projections of {network.root!r} would be {key!r} in a file; rename one"
            )
    return keys


def _by_slot(paths: Mapping[MappingProjection, str]) -> dict[Slot, str]:
    return {slot: weights_name(path, slot) for p, path in paths.items() for slot in p.weight_slots}


def read_weights(path: Path, network: Network) -> dict[Slot, Array]:
    """The weights that a file holds for a network, all checked."""
    keys = keys_of(network)
    matrices = pnl.read_matrices(path, _most_bytes(network))
    misfit = f"{str(path)!r} does not fit {network.root!r}"
    own = set(keys.values())
    names = [name for name in matrices if name in own or not _LOSS_KEY.fullmatch(name)]
    if not matrices.keys() >= own:
        keys |= _by_slot(_renumbered(names, network))
    missing = [slot for slot, key in keys.items() if key not in matrices]
    unused = sorted(set(names) - set(keys.values()))
    left_out = [slot for slot in keys if _psyneulink_omits(slot.owner, network)]
    if missing and (missing != left_out or not names):
        slot = next((slot for slot in missing if slot not in left_out), missing[0])
        others = f", but has {checks.shown(unused)}" if unused else ""
        fix = "names" if slot.name == MATRIX else "names and biases"
        raise FileError(
            f"{misfit}: it has no {slot.name} named {keys[slot]!r}{others}. "
            f"Give the projections the {fix} that they had when it was saved"
        )
    if unused:
        raise FileError(f"{misfit}: no projection has the names {checks.shown(unused)} in it")
    weights = {
        slot: _fitted(f"{misfit}: the {slot.name} {key!r}", matrices[key], slot, network)
        for slot, key in keys.items()
        if key in matrices
    }
    nested = (s for s in missing if not isinstance(s.owner.receiver.owner, ControlMechanism))
    if kept := [keys[slot] for slot in nested]:
        warnings.warn(
            f"{str(path)!r} has no weights for nested compositions, which PsyNeuLink does not "
            f"save; {checks.shown(kept)} stay as they are",
            stacklevel=4,
        )
    return weights


def _most_bytes(network: Network) -> int:
    """A float64 takes up to 16 bytes as text, and PsyNeuLink adds two squares for each loss."""
    weights = sum((rows + 1) * columns for rows, columns in (p.shape for p in network.projections))
    squares = sum(2 * objective.port.width**2 for objective in network.objectives)
    return 16 * (weights + squares) + _SPARE_BYTES


def _fitted(what: str, matrix: Array, slot: Slot, network: Network) -> Array:
    if matrix.shape != (shape := slot.owner.type_of(slot).shape):
        raise FileError(f"{what} has the shape {matrix.shape}, not {shape}")
    with np.errstate(over="ignore", invalid="ignore"):
        weights = np.array(matrix, network.root.dtype, order="C")
    if not np.isfinite(weights).all():
        raise FileError(f"{what} has weights that are not finite in {weights.dtype}")
    return weights


def _is_recurrent(projection: MappingProjection) -> bool:
    return projection is getattr(projection.receiver.owner, "recurrent_projection", None)


def _psyneulink_omits(projection: MappingProjection, network: Network) -> bool:
    ends = (projection.sender.owner, projection.receiver.owner)
    return any(len(network.lineage[end]) > 1 or isinstance(end, ControlMechanism) for end in ends)


def _renumbered(names: Collection[str], network: Network) -> dict[MappingProjection, str]:
    """PsyNeuLink adds a number to each name that its process has seen before.

    A projection takes a name that differs only so, if no other projection or name could be meant.
    """
    patterns = {p: _pattern(p) for p in network.projections if not _psyneulink_omits(p, network)}
    matches = {p: [*filter(pattern.fullmatch, names)] for p, pattern in patterns.items()}
    claims = Counter(name for found in matches.values() for name in found)
    return {p: found[0] for p, found in matches.items() if [claims[n] for n in found] == [1]}


def _pattern(projection: MappingProjection) -> re.Pattern[str]:
    number = r"(-\d+)?"

    def named(mechanism: Mechanism) -> str:
        stem = mechanism.name if mechanism.has_own_name else mechanism.default_name
        return re.escape(stem) + number

    if projection.has_own_name:
        return re.compile(re.escape(projection.name) + number)
    if _is_recurrent(projection):
        return re.compile(f"{named(projection.receiver.owner)} recurrent projection{number}")
    start, end = (
        named(port.owner) + re.escape(f"[{port.name}]")
        for port in (projection.sender, projection.receiver)
    )
    return re.compile(f"MappingProjection from {start} to {end}{number}")
