"""Compositions that are made from something else: a checkpoint, or a torch module."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from ranvier import checks
from ranvier.composition.autodiff import AutodiffComposition
from ranvier.composition.composition import Composition
from ranvier.functions.effects import RandomEffect
from ranvier.storage.atomic import PathLike, as_path

if TYPE_CHECKING:
    from torch import nn


def restore(path: PathLike) -> Composition:
    """Load the composition that ``checkpoint`` saved, with all of its state.

    No code in the file is run. The nodes are new objects, so look them up as
    ``restored.nodes[name]``, or give data by their names.

    Args:
        path: The checkpoint's file.
    """
    from ranvier.storage.checkpoint import read_checkpoint

    return cast(Composition, read_checkpoint(as_path("the path of a checkpoint", path)))


_ANCHOR = 0
"""Stands for the seed of a composition that has none, where its noise has seeds of its own."""


def from_torch(
    module: nn.Module, example_input: Any, *, bias_nodes: bool = True, **options: Any
) -> AutodiffComposition:
    """Convert a torch module of layers and functions to an ``AutodiffComposition``.

    The weights are copied into projections that are named as in the module's ``state_dict``. A
    module that came from ``to_torch()`` becomes a copy of its composition, with the module's
    weights.

    Args:
        module: The ``nn.Module`` to convert.
        example_input: A batch of inputs, or a tuple of batches if the module takes several. Only
            the shapes are used.
        bias_nodes: Whether each bias becomes a projection from a BIAS node. If False, it becomes
            the ``bias`` of its layer's projection.
        **options: Arguments for ``AutodiffComposition``. By default, ``dtype`` is the module's.
    """
    from ranvier.composition.bridge import mirror
    from ranvier.composition.bridge.module import PytorchCompositionWrapper
    from ranvier.composition.bridge.reading import read

    checks.flag("bias_nodes", bias_nodes)
    if isinstance(module, PytorchCompositionWrapper):
        return mirror.composition_of(module, options)  # type: ignore[no-any-return]
    sketch = read(module, example_input)
    composition = AutodiffComposition(**{"dtype": sketch.dtype, **options})
    sketch.add_to(composition, bias_nodes=bias_nodes)
    _anchor_seeds(composition)
    return composition


def _anchor_seeds(composition: AutodiffComposition) -> None:
    """Seeded noise keeps its stream, until the composition gets another seed, as in a sweep."""
    for member in (*composition.nodes, *composition.projections):
        for effect in member.functions():
            if isinstance(effect, RandomEffect) and effect.seed is not None:
                composition.entropy = _ANCHOR
                effect.base_seed = _ANCHOR if composition.seed is None else composition.seed
