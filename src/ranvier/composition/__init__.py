"""The compositions that users build, as thin fronts over the layers below."""

from ranvier.composition.autodiff import AutodiffComposition
from ranvier.composition.composition import Composition

__all__ = ["AutodiffComposition", "Composition"]
