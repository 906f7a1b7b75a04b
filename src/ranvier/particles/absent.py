"""The names of Nytorch that have no counterpart, each with what to use in its place."""

from ranvier import checks

_ADVICE = {
    "kernel particle_kernel base version_updater particle_updater ROOT_MODULE_ID module_id": (
        "a species has no kernels or versions; use touch(), is_root and get_param_id()"
    ),
    "pdata": "read a product's values from params",
    "vdata": "read settings with apply_param_config()",
    "from_ParamProduct": "use ParticleModule(product.module()).product()",
    "module_to_product": "use particle.product()",
    "product_to_module": "use product.module()",
    "product_assign_to_module": "use particle.product_(product)",
    "Particle Product NytoModuleBase": "derive from NytoModule or ParamProduct",
    "utils copy_module copy_modules clone_param clone_params": "use clone()",
    "mtype particle_module": "its public names are in ranvier.particles itself",
}
_ABSENT = {name: advice for names, advice in _ADVICE.items() for name in names.split()}


def absent(owner: str, name: str, known: list[str]) -> AttributeError:
    """The error for a name that a module or a class lacks."""
    hint = f" It is a part of Nytorch that is absent: {_ABSENT[name]}." if name in _ABSENT else ""
    return AttributeError(f"{owner} has no {name!r}.{hint or checks.suggestion(name, known)}")
