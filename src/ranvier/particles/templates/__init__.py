"""What a population's rows stand for: modules, compositions or plain vectors."""

from torch import nn

from ranvier.composition import Composition
from ranvier.particles.templates.base import Job, Template, VectorTemplate
from ranvier.particles.templates.composition import CompositionTemplate
from ranvier.particles.templates.module import ModuleTemplate

__all__ = ["Job", "Template", "template_of"]


def template_of(member: object) -> Template:
    """A snapshot of a module, a composition or a vector, as the pattern for many."""
    if isinstance(member, nn.Module):
        return ModuleTemplate(member)
    if isinstance(member, Composition):
        return CompositionTemplate(member)
    return VectorTemplate(member)
