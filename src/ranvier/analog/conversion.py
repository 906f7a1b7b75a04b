"""Make the linear and convolution layers of any torch model analog."""

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import nn

from ranvier import checks
from ranvier.analog.draws import derived_seed
from ranvier.analog.effect import random_layers
from ranvier.analog.noise import GaussianNoise
from ranvier.analog.normalization import Clamp
from ranvier.analog.precision import ReducePrecision
from ranvier.analog.pseudo import PseudoParameter, computing_modules, intercept, stored
from ranvier.analog.sequential import Sequential
from ranvier.errors import ArgumentError, SettingError

M = TypeVar("M", bound=nn.Module)

Effects = nn.Module | Sequence[nn.Module] | None

INPUT_EFFECTS, OUTPUT_EFFECTS = "analog_input", "analog_output"
"""The children that hold what a converted layer does to its signals."""

_LAYERS = (
    nn.Linear,
    nn.Conv1d,
    nn.Conv2d,
    nn.Conv3d,
    nn.ConvTranspose1d,
    nn.ConvTranspose2d,
    nn.ConvTranspose3d,
)
_ATTENTION_WEIGHTS = ("in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight")


def convert(
    model: M,
    *,
    weights: Effects = None,
    inputs: Effects = None,
    outputs: Effects = None,
    biases: Effects = None,
    precision: int | None = None,
    leakage: float | None = None,
    skip: Sequence[str] = (),
    seed: int | None = None,
    inplace: bool = False,
) -> M:
    """A copy of a model, with effects on each of its linear and convolution layers.

    Each place takes a layer or a list of them, and every use gets a copy with noise of its own.
    ``precision``, with or without ``leakage``, gives the weights, inputs and outputs that have no
    list the usual one: clamp, round, Gaussian noise; for outputs, noise first. ``skip`` names
    submodules to leave alone. Parameters keep their names, and tied ones stay tied.
    """
    if not isinstance(model, nn.Module):
        raise checks.refuse("model", "a torch module", model)
    levels, noise = _usual_effects(precision, leakage)
    places = {
        "weights": _listed("weights", weights, [*levels, *noise]),
        "biases": _listed("biases", biases, []),
        INPUT_EFFECTS: _listed("inputs", inputs, [*levels, *noise]),
        OUTPUT_EFFECTS: _listed("outputs", outputs, [*noise, *levels]),
    }
    if not any(places.values()):
        raise ArgumentError("convert needs effects: give precision, weights, inputs or outputs")
    fresh = _Copier(checks.seed("seed of convert", seed))
    skip = [skip] if isinstance(skip, str) else list(skip)
    _targets(model, skip)
    if not inplace:
        _set_apart(model := copy.deepcopy(model))
    arrays: dict[int, nn.Module] = {}
    for layer in _targets(model, skip):
        for name, place in _weights_of(layer).items():
            if places[place]:
                # Tied weights are one array of devices.
                key = id(stored(layer, name))
                if key not in arrays:
                    arrays[key] = fresh(places[place])
                PseudoParameter.parameterize(layer, name, arrays[key])
        if isinstance(layer, _LAYERS):
            _surround(layer, fresh, places[INPUT_EFFECTS], places[OUTPUT_EFFECTS])
    for part in model.modules():
        if isinstance(part, nn.TransformerEncoder):
            part.use_nested_tensor = False  # Few operations take those.
    return model


def _set_apart(module: nn.Module) -> None:
    """The copy of a particle is its relative, which would pass the conversion on to the others."""
    if hasattr(type(module), "_secede"):
        module._secede()  # type: ignore[operator]
    else:
        for child in module.children():
            _set_apart(child)


def _usual_effects(
    precision: int | None, leakage: float | None
) -> tuple[list[nn.Module], list[nn.Module]]:
    if precision is None:
        if leakage is not None:
            raise ArgumentError("convert got leakage without precision; leakage needs levels")
        return [], []
    levels: list[nn.Module] = [Clamp(), ReducePrecision(precision)]
    return levels, [] if leakage is None else [GaussianNoise(leakage=leakage, precision=precision)]


def _listed(place: str, effects: Effects, usual: list[nn.Module]) -> list[nn.Module]:
    if effects is None:
        return usual
    layers: list[Any] = list(effects) if isinstance(effects, list | tuple) else [effects]
    if not all(isinstance(layer, nn.Module) for layer in layers):
        raise checks.refuse(f"{place} of convert", "a layer or a list of layers", effects)
    return layers


def _targets(model: nn.Module, skip: Sequence[str]) -> list[nn.Module]:
    """The layers to convert, once it is sure that each can be."""
    named = dict(model.named_modules(remove_duplicate=False))
    for name in skip:
        if name not in named:
            raise SettingError(
                f"skip names {name!r}, not in the model.{checks.suggestion(name, named)}"
            )
    skipped = {part for name in skip for part in named[name].modules()}
    kinds = (*_LAYERS, nn.MultiheadAttention)
    layers = [m for m in computing_modules(model) if isinstance(m, kinds) and m not in skipped]
    if not layers:
        raise SettingError(f"{type(model).__name__} has no linear or convolution layer to convert")
    names = {layer: name or "the model" for name, layer in named.items()}
    for layer in layers:
        if hasattr(layer, "intercepted"):
            raise SettingError(f"layer {names[layer]!r} is analog already; convert the plain model")
        weight = layer._parameters.get("weight")
        if isinstance(layer, _LAYERS) and (weight is None or nn.parameter.is_lazy(weight)):
            raise SettingError(
                f"layer {names[layer]!r} has no plain weight, being lazy or reparametrized; run it "
                "once, remove the parametrization, or name it in skip"
            )
    return list(layers)


def _weights_of(layer: nn.Module) -> dict[str, str]:
    places = dict.fromkeys(("weight", *_ATTENTION_WEIGHTS), "weights")
    places.update(bias="biases", in_proj_bias="biases")
    return {name: at for name, at in places.items() if layer._parameters.get(name) is not None}


class _Copier:
    """Copies effects. Each copy of a random layer gets a seed of its own, if there is a seed."""

    def __init__(self, seed: int | None) -> None:
        self._seed, self._numbers = seed, itertools.count()

    def __call__(self, effects: list[nn.Module]) -> Sequential:
        chain = Sequential(*map(copy.deepcopy, effects))
        chain.graphs.finds_input_gradients = False
        for layer in random_layers(chain):
            seed = layer.seed if self._seed is None else self._seed
            layer.seed = None if seed is None else derived_seed(seed, next(self._numbers))
        return chain


def _surround(
    layer: nn.Module,
    fresh: Callable[[list[nn.Module]], Sequential],
    before: list[nn.Module],
    after: list[nn.Module],
) -> None:
    # Hooks, because torch's fused paths step aside for them, and would skip a new forward.
    intercept(layer)
    if before:
        layer.add_module(INPUT_EFFECTS, fresh(before).train(layer.training))
        layer.register_forward_pre_hook(_affect_input, with_kwargs=True)
    if after:
        layer.add_module(OUTPUT_EFFECTS, fresh(after).train(layer.training))
        layer.register_forward_hook(_affect_output)


def _affect_input(
    layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    effects = getattr(layer, INPUT_EFFECTS)
    if args:
        return (effects(args[0]), *args[1:]), kwargs
    return args, {**kwargs, "input": effects(kwargs["input"])}


def _affect_output(layer: nn.Module, args: object, output: torch.Tensor) -> Any:
    return getattr(layer, OUTPUT_EFFECTS)(output)


# ranvier.from_torch refuses hooks, other than these, whose effects it reads for itself.
_affect_input.is_analog = _affect_output.is_analog = True  # type: ignore[attr-defined]
