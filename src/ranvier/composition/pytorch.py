"""A composition that exchanges with PyTorch. Torch is loaded by the first call that needs it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ranvier import checks
from ranvier.component import State
from ranvier.composition.building import Built
from ranvier.graph.projections import MappingProjection
from ranvier.ir import Array

if TYPE_CHECKING:
    from torch import Tensor, nn

    from ranvier.composition.autodiff import AutodiffComposition
    from ranvier.composition.bridge.members import PytorchMechanismWrapper
    from ranvier.composition.bridge.module import PytorchCompositionWrapper

_REPRESENTATION, _MIRRORS = "pytorch_representation", "_torch_mirrors"


class Bridged(Built):
    """A composition that exchanges with PyTorch.

    A subclass may name its own types of module: for the whole, and for each mechanism. A mechanism
    may have a ``pytorch_mechanism_wrapper_type`` too, which wins.
    """

    pytorch_composition_wrapper_type: type[PytorchCompositionWrapper] | None = None
    pytorch_mechanism_wrapper_type: type[PytorchMechanismWrapper] | None = None

    observables = (*Built.observables, _REPRESENTATION)  # type: ignore[assignment]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != _MIRRORS}

    def to_torch(self, context: object = None) -> PytorchCompositionWrapper:
        """A new ``nn.Module``, with copies of a context's weights and state."""
        from ranvier.composition.bridge import mirror

        return mirror.build(self, context)

    @property
    def pytorch_representation(self) -> PytorchCompositionWrapper:
        """A module like ``to_torch()``'s, but the same one each time, until the graph changes.

        Reading this copies over whatever the composition has changed since it was last read.
        """
        module: PytorchCompositionWrapper = self.observe(_REPRESENTATION, self.state_in())
        return module

    def observe(self, name: str, state: State) -> Any:
        """A parameter, something on record, or a context's module."""
        if name != _REPRESENTATION:
            return super().observe(name, state)
        from ranvier.composition.bridge.mirror import Mirror

        mirrors = vars(self).setdefault(_MIRRORS, {})
        if state not in mirrors:
            mirrors[state] = Mirror(self, state)
        return mirrors[state].module()

    def copy_weights_from_torch(self, module: nn.Module, context: object = None) -> None:
        """Take over every matrix of a module that ``to_torch()`` made."""
        from ranvier.composition.bridge import weights

        weights.from_module(self, module, context)

    def copy_torch_param_to_projection_matrix(
        self,
        projection: MappingProjection | str,
        torch_param: Tensor | str | int,
        torch_module: nn.Module | None = None,
        torch_slice: slice | None = None,
        validate: bool = True,
        context: object = None,
    ) -> Array:
        """Set a projection's matrix to the transpose of a tensor, and give that matrix.

        ``torch_param`` is the tensor, or its name or index in ``torch_module``. ``torch_slice``
        picks some of its rows. A vector, such as a bias, fits a projection from one unit. The
        arguments are checked whatever ``validate`` says.
        """
        from ranvier.composition.bridge import weights

        checks.flag("validate", validate)
        link = weights.find_projection(self, projection)
        tensor = weights.find_tensor(torch_param, torch_module, torch_slice, link)
        return weights.from_tensor(self, link, tensor, context)

    def copy_projection_matrix_to_torch_param(
        self,
        projection: MappingProjection | str,
        torch_param: Tensor | str | int,
        torch_module: nn.Module | None = None,
        torch_slice: slice | None = None,
        validate: bool = True,
        context: object = None,
    ) -> Tensor:
        """Fill a tensor with the transpose of a projection's matrix, and give a copy of it.

        The arguments are those of ``copy_torch_param_to_projection_matrix``.
        """
        from ranvier.composition.bridge import weights

        checks.flag("validate", validate)
        link = weights.find_projection(self, projection)
        tensor = weights.find_tensor(torch_param, torch_module, torch_slice, link)
        return weights.to_tensor(self, link, tensor, context)


def from_torch(module: nn.Module, example_input: Any, **options: Any) -> AutodiffComposition:
    """A composition that computes what a module of linear layers and functions does.

    ``example_input`` is a batch, or a tuple of them for a module of several inputs; only its shape
    is used. The weights are copied, into projections named as in the module's ``state_dict``.
    ``options`` go to ``AutodiffComposition``, whose ``dtype`` is by default the module's.
    What ``to_torch()`` gave comes back as a copy of its composition, with the module's weights.
    """
    from ranvier.composition.autodiff import AutodiffComposition
    from ranvier.composition.bridge import mirror
    from ranvier.composition.bridge.module import PytorchCompositionWrapper
    from ranvier.composition.bridge.reading import read

    if isinstance(module, PytorchCompositionWrapper):
        return mirror.composition_of(module, options)  # type: ignore[no-any-return]
    sketch = read(module, example_input)
    composition = AutodiffComposition(**{"dtype": sketch.dtype, **options})
    sketch.add_to(composition)
    return composition
