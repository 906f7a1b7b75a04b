"""The methods that exchange with PyTorch. Torch is loaded by the first call that needs it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ranvier import checks
from ranvier.component import ContextKey, State
from ranvier.composition.weights import find_projection
from ranvier.graph.learning import Learner
from ranvier.graph.projections import MappingProjection
from ranvier.ir import Array

if TYPE_CHECKING:
    from torch import Tensor, nn

    from ranvier.composition.bridge.module import PytorchCompositionWrapper

REPRESENTATION, MIRRORS = "pytorch_representation", "_torch_mirrors"


def to_torch(self: Learner, context: ContextKey = None) -> PytorchCompositionWrapper:
    """Convert the composition to a new ``torch.nn.Module``, with copies of its weights and state.

    Args:
        context: The context to copy from. None is the one that was used most recently.
    """
    from ranvier.composition.bridge import mirror

    return mirror.build(self, context)


def representation(composition: Learner, state: State) -> PytorchCompositionWrapper | None:
    """The one module that stands for a context. An empty composition has none."""
    if not composition.members:
        return None
    from ranvier.composition.bridge.mirror import Mirror

    mirrors: dict[State, Mirror] = vars(composition).setdefault(MIRRORS, {})
    if state not in mirrors:
        mirrors[state] = Mirror(composition, state)
    return mirrors[state].module()


def copy_weights_from_torch(self: Learner, module: nn.Module, context: ContextKey = None) -> None:
    """Copy every matrix and bias back from a module that ``to_torch()`` made.

    Args:
        module: That module, perhaps after it was trained in torch.
        context: The context to use. None is the one that was used most recently.
    """
    from ranvier.composition.bridge import weights

    weights.from_module(self, module, context)


def copy_torch_param_to_projection_matrix(
    self: Learner,
    projection: MappingProjection | str,
    torch_param: Tensor | str | int,
    torch_module: nn.Module | None = None,
    torch_slice: slice | None = None,
    validate: bool = True,
    context: ContextKey = None,
) -> Array:
    """Set a projection's matrix to the transpose of a torch tensor, and return that matrix.

    Args:
        projection: A projection at any depth, or its name.
        torch_param: The tensor, of (receiver, sender), or its name or index in ``torch_module``. A
            vector, such as a bias, fits a projection from one unit.
        torch_module: The module that has the tensor, if that is given by name or index.
        torch_slice: A slice of the tensor's rows to use. None uses all of them.
        validate: Has no effect: the arguments are always checked.
        context: The context to use. None is the one that was used most recently.
    """
    from ranvier.composition.bridge import weights

    checks.flag("validate", validate)
    link = find_projection(self, projection)
    tensor = weights.find_tensor(torch_param, torch_module, torch_slice, link)
    return weights.from_tensor(self, link, tensor, context)


def copy_projection_matrix_to_torch_param(
    self: Learner,
    projection: MappingProjection | str,
    torch_param: Tensor | str | int,
    torch_module: nn.Module | None = None,
    torch_slice: slice | None = None,
    validate: bool = True,
    context: ContextKey = None,
) -> Tensor:
    """Fill a torch tensor with the transpose of a projection's matrix, and return a copy of it.

    Args:
        projection: A projection at any depth, or its name.
        torch_param: The tensor, of (receiver, sender), or its name or index in ``torch_module``. A
            vector, such as a bias, fits a projection from one unit.
        torch_module: The module that has the tensor, if that is given by name or index.
        torch_slice: A slice of the tensor's rows to use. None uses all of them.
        validate: Has no effect: the arguments are always checked.
        context: The context to use. None is the one that was used most recently.
    """
    from ranvier.composition.bridge import weights

    checks.flag("validate", validate)
    link = find_projection(self, projection)
    tensor = weights.find_tensor(torch_param, torch_module, torch_slice, link)
    return weights.to_tensor(self, link, tensor, context)
