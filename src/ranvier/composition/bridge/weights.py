"""Copy weights between projections and torch tensors, which hold them as (receiver, sender)."""

from typing import Any

import torch
from torch import Tensor, nn

from ranvier import checks
from ranvier.component import ContextKey, Slot
from ranvier.composition.bridge.module import PytorchCompositionWrapper
from ranvier.composition.weights import distinct_names
from ranvier.errors import AutodiffCompositionError
from ranvier.graph.convolution import ConvolutionProjection
from ranvier.graph.learning import Learner
from ranvier.graph.projections import MappingProjection
from ranvier.ir import Array, Shape
from ranvier.training.runtime import runtime_of


def find_tensor(spec: object, module: object, part: object, fit: MappingProjection) -> Tensor:
    """The tensor that the arguments name, or a view of its slice, if it fits a projection."""
    tensor = _whole_tensor(spec, module).detach()
    if part is not None:
        if not isinstance(part, slice) or tensor.ndim == 0:
            raise AutodiffCompositionError(
                f"torch_slice must be a slice of the tensor's rows, but it is {checks.shown(part)}"
            )
        try:
            tensor = tensor[part]
        except (TypeError, ValueError) as error:
            raise AutodiffCompositionError(f"torch_slice cannot be {part}: {error}") from None
    shape: Shape = fit.shape[::-1]
    is_vector = tensor.ndim == 1 and 1 in shape and len(tensor) == max(shape)
    if isinstance(fit, ConvolutionProjection):
        shape, is_vector = fit.weight_shape, False
    if not tensor.is_floating_point() or not (is_vector or tensor.shape == shape):
        raise AutodiffCompositionError(
            f"the torch tensor for {fit!r} must hold floats of (receiver, sender), which is "
            f"{shape}, but it holds {tensor.dtype} of {tuple(tensor.shape)}"
        )
    return tensor


def _whole_tensor(spec: object, module: object) -> Tensor:
    if isinstance(spec, Tensor):
        return spec
    if isinstance(spec, bool) or not isinstance(spec, str | int):
        raise AutodiffCompositionError(
            "torch_param must be a tensor, or the name or index of one in torch_module, "
            f"but it is {checks.shown(spec)}"
        )
    if not isinstance(module, nn.Module):
        raise AutodiffCompositionError(
            f"torch_param={spec!r} needs the nn.Module that has it as torch_module, "
            f"but that is {checks.shown(module)}"
        )
    tensors: Any = module.state_dict() if isinstance(spec, str) else list(module.parameters())
    try:
        tensor: Tensor = tensors[spec]
    except LookupError:
        names = list(module.state_dict())
        raise AutodiffCompositionError(
            f"{type(module).__name__} has no parameter {spec!r}; it has {checks.shown(names)}"
        ) from None
    return tensor


def from_tensor(
    composition: Learner, link: MappingProjection, tensor: Tensor, context: ContextKey
) -> Array:
    """Set a matrix from a tensor, and give it."""
    matrix = checks.finite_array(f"the torch tensor for {link!r}", tensor)
    matrix = matrix.reshape(link.shape[::-1]).T
    _assign(composition, {link.slot: matrix}, context)
    return matrix


def to_tensor(
    composition: Learner, link: MappingProjection, tensor: Tensor, context: ContextKey
) -> Tensor:
    """Fill a tensor from a matrix, and give a copy of it."""
    matrix = composition.state_in(context).read(link.slot)
    tensor.copy_(torch.tensor(matrix).T.reshape(tensor.shape))
    return tensor.clone()


def from_module(composition: Learner, module: object, context: ContextKey) -> None:
    """Set all weights from a module that ``to_torch`` made, or none if one does not fit."""
    module = getattr(module, "_orig_mod", module)  # What torch.compile wraps.
    if not isinstance(module, PytorchCompositionWrapper):
        raise AutodiffCompositionError(
            f"the module must come from to_torch(), but it is a {type(module).__name__}; "
            "for any other, use copy_torch_param_to_projection_matrix()"
        )
    network, theirs = runtime_of(composition).network, module.projections_map
    paths = distinct_names(network, network.projections)
    ours = {p: theirs.get(p) or theirs.get(path) for p, path in paths.items()}
    matrices = {}
    for projection, wrapper in ours.items():
        if wrapper is None or wrapper.matrix.shape != projection.shape:
            raise AutodiffCompositionError(
                f"the module has no matrix of {projection.shape} for {projection!r}; "
                f"make it from {composition!r} as that now is"
            )
        if (wrapper.bias is None) != (projection.bias is None):
            raise AutodiffCompositionError(
                f"{projection!r} has a bias in only one of the module and {composition!r}; "
                "make the module from that composition"
            )
        for slot in projection.weight_slots:
            what = f"the module's {slot.name} for {projection!r}"
            matrices[slot] = checks.finite_array(what, getattr(wrapper, slot.name))
    if len(theirs) != len(ours):
        raise AutodiffCompositionError(
            f"the module has {len(theirs)} projections, but {composition!r} has {len(ours)}"
        )
    _assign(composition, matrices, context)


def _assign(composition: Learner, weights: dict[Slot, Array], context: ContextKey) -> None:
    state = composition.state_in(context, create=True)
    for slot, array in weights.items():
        slot.owner.assign(slot.name, array, state)
    runtime_of(composition).network.mark_used(state)
