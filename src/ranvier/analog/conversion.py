"""Make the layers of any torch model analog."""

import copy
import itertools
from collections.abc import Sequence
from typing import Any, Literal, TypeVar

from torch import nn

from ranvier import checks
from ranvier.analog import kinds
from ranvier.analog.arrays import WeightArray
from ranvier.analog.crossbars import OnCrossbar, check_mountable, mount
from ranvier.analog.draws import derived_seed
from ranvier.analog.effect import random_layers
from ranvier.analog.noise import GaussianNoise
from ranvier.analog.normalization import Clamp
from ranvier.analog.precision import ReducePrecision
from ranvier.analog.pseudo import PseudoParameter, computing_modules, intercept, stored
from ranvier.analog.sequential import Sequential
from ranvier.analog.signals import INPUT_EFFECTS, OUTPUT_EFFECTS, forward_for
from ranvier.errors import ArgumentError, SettingError
from ranvier.functions.crossbars import Crossbar

M = TypeVar("M", bound=nn.Module)

Effects = nn.Module | Sequence[nn.Module] | None

_NORMS = (nn.LayerNorm, nn.RMSNorm)
_TABLES = (nn.Embedding, nn.EmbeddingBag)
_MOST_NAMED = 8


def convert(
    model: M,
    *,
    weights: Effects = None,
    inputs: Effects = None,
    outputs: Effects = None,
    biases: Effects = None,
    precision: int | None = None,
    leakage: float | None = None,
    scale: Literal["column"] | None = None,
    crossbar: Crossbar | None = None,
    skip: Sequence[str] = (),
    seed: int | None = None,
    inplace: bool = False,
) -> M:
    """Make an analog copy of a torch model, with noise and limited precision, or on crossbars.

    It converts linear, convolution, attention and recurrent layers, and a warning names any other
    matrix or signal that stays ideal. Parameters keep their names, and tied ones stay tied.

    An effect is a layer such as ``GaussianNoise``. Every use of one gets a copy with noise of its
    own.

    Args:
        model: Any torch module.
        weights: An effect, or a list of them, that each weight matrix is read through. None gives
            the usual ones of ``precision``, and an empty list none.
        inputs: The same, for what enters each converted layer.
        outputs: The same, for what leaves each converted layer.
        biases: An effect or a list for the biases. None leaves them ideal.
        precision: The number of levels for each unit of signal. The usual effects clamp to the
            range from -1 to 1, and round to those levels.
        leakage: Adds Gaussian noise to the usual effects, which moves a value off its level with
            this chance. It comes last, but for outputs first.
        scale: With "column", the weights of each output unit are divided by their largest magnitude
            before the effects, and multiplied by it afterwards.
        crossbar: In place of effects, a ``Crossbar``. Each linear and convolution layer gets tiles
            of its own, for ``AnalogSGD`` to train by pulses.
        skip: The names of submodules or parameters to leave alone.
        seed: Fixes all noise. With None, an effect that has no seed of its own draws from torch's
            global generator.
        inplace: Whether to convert the model itself, and not a copy.

    Examples:
        >>> noisy = analog.convert(nn.Linear(4, 2), precision=16, leakage=0.2, seed=0)
        >>> noisy(torch.ones(3, 4)).shape
        torch.Size([3, 2])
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
    if crossbar is not None and any(places.values()):
        raise ArgumentError("convert got both a crossbar and effects; a crossbar has its own")
    if crossbar is None and not any(places.values()):
        raise ArgumentError(
            "convert needs effects: give precision, weights, inputs or outputs, or a crossbar"
        )
    if checks.one_of("scale of convert", scale, (None, "column")) and not places["weights"]:
        raise ArgumentError("convert got scale, but no effects on weights; give weights")
    converter = _Converter(places, scale, checks.seed("seed of convert", seed))
    skip = [skip] if isinstance(skip, str) else list(skip)
    if crossbar is None:
        _warn_of_ideal(model, _targets(model, skip), skip, places)
    else:
        check_mountable(model, _for_crossbars(model, skip), crossbar)
        if matrices := _ideal_matrices(model, _targets(model, skip), skip):
            checks.warn(
                f"convert leaves these weights digital: {_some(matrices)}. Name them in skip"
            )
    if not inplace:
        _set_apart(model := copy.deepcopy(model))
    if crossbar is None:
        converter.convert(_targets(model, skip), _skipped(model, skip)[1])
    else:
        mount(_for_crossbars(model, skip), crossbar, seed)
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


def _skipped(
    model: nn.Module, skip: Sequence[str]
) -> tuple[set[nn.Module], set[tuple[nn.Module, str]]]:
    """The modules that ``skip`` names, with all inside them, and the single parameters."""
    modules = dict(model.named_modules(remove_duplicate=False))
    parameters = {
        f"{path}.{name}".lstrip("."): (module, name)
        for path, module in modules.items()
        for name in module._parameters
    }
    for name in skip:
        if name not in modules and name not in parameters:
            hint = checks.suggestion(name, [*modules, *parameters])
            raise SettingError(f"skip names {name!r}, not in the model.{hint}")
    return (
        {part for name in skip if name in modules for part in modules[name].modules()},
        {parameters[name] for name in skip if name in parameters},
    )


def _targets(model: nn.Module, skip: Sequence[str]) -> dict[nn.Module, str]:
    """The layers to convert, with their names, once it is sure that each can be."""
    skipped, _ = _skipped(model, skip)
    names = {layer: name or "the model" for name, layer in model.named_modules()}
    layers = {
        layer: names[layer]
        for layer in computing_modules(model)
        if kinds.is_convertible(type(layer)) and layer not in skipped
    }
    if not layers:
        raise SettingError(f"{type(model).__name__} has no linear or convolution layer to convert")
    for layer, name in layers.items():
        if hasattr(layer, "intercepted") or isinstance(layer, OnCrossbar):
            raise SettingError(f"layer {name!r} is analog already; convert the plain model")
        weight = layer._parameters.get("weight")
        if kinds.is_product(type(layer)) and (weight is None or nn.parameter.is_lazy(weight)):
            raise SettingError(
                f"layer {name!r} has no plain weight, being lazy or reparametrized; run it "
                "once, remove the parametrization, or name it in skip"
            )
    return layers


def _for_crossbars(model: nn.Module, skip: Sequence[str]) -> dict[nn.Module, str]:
    _, skipped = _skipped(model, skip)
    return {m: name for m, name in _targets(model, skip).items() if (m, "weight") not in skipped}


def _warn_of_ideal(
    model: nn.Module,
    layers: dict[nn.Module, str],
    skip: Sequence[str],
    places: dict[str, list[nn.Module]],
) -> None:
    """Name the matrices and the signals that were meant to have effects, and will have none."""
    if places["weights"] and (matrices := _ideal_matrices(model, layers, skip)):
        checks.warn(
            f"convert leaves these weights ideal: {_some(matrices)}. Give them effects with "
            "PseudoParameter.parameterize, or name them or their layers in skip"
        )
    closed = [name for layer, name in layers.items() if not _reaches_signals(layer)]
    if closed and (places[INPUT_EFFECTS] or places[OUTPUT_EFFECTS]):
        checks.warn(
            f"convert leaves the signals inside these layers ideal: {_some(closed)}. Build them "
            "from nn.Linear, or give effects to weights alone"
        )


def _ideal_matrices(
    model: nn.Module, layers: dict[nn.Module, str], skip: Sequence[str]
) -> list[str]:
    skipped, settled = _skipped(model, skip)
    held = {(layer, name) for layer in layers for name in kinds.parameters_of(layer)}
    on_devices, settled = {id(stored(*place)) for place in held}, settled | held
    return [
        f"{path}.{name}".lstrip(".")
        for path, module in model.named_modules()
        if module not in skipped and not isinstance(module, _NORMS)
        for name, weight in module.named_parameters(recurse=False)
        if (module, name) not in settled and name not in getattr(module, "intercepted", ())
        if nn.parameter.is_lazy(weight) or sum(length > 1 for length in weight.shape) > 1
        # A table that is tied to a linear layer is on that layer's devices.
        if not (isinstance(module, _TABLES) and id(weight) in on_devices)
    ]


def _reaches_signals(layer: nn.Module) -> bool:
    """Whether effects can go around each product, which a patched ``forward`` would pass by."""
    kind = getattr(layer, "plain_class", type(layer))
    return forward_for(kind) is not None and "forward" not in vars(layer)


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(map(repr, names[:_MOST_NAMED])) + (f" and {more} more" if more > 0 else "")


class _Converter:
    """Gives layers copies of effects. With a seed, each random copy gets a seed of its own."""

    def __init__(
        self, places: dict[str, list[nn.Module]], scale: str | None, seed: int | None
    ) -> None:
        self._places, self._scale, self._seed = places, scale, seed
        self._numbers = itertools.count()
        self._arrays: dict[int, nn.Module] = {}

    def convert(self, layers: dict[nn.Module, str], skipped: set[tuple[nn.Module, str]]) -> None:
        """Convert the layers in place, apart from some of their parameters."""
        # Seeds are numbered in this order, which stored results depend on.
        attention = [layer for layer in layers if isinstance(layer, nn.MultiheadAttention)]
        first = (*kinds.DENSE, nn.MultiheadAttention)
        for layer in sorted(layers, key=lambda layer: not isinstance(layer, first)):
            intercept(layer)
            for name in kinds.parameters_of(layer):
                if (layer, name) not in skipped:
                    self._transform(layer, name)
            if layer not in attention:
                self._surround(layer)
        for layer in attention:
            self._surround(layer)

    def _transform(self, layer: nn.Module, name: str) -> None:
        place = "biases" if "bias" in name else "weights"
        if not self._places[place]:
            return
        key = id(stored(layer, name))  # Tied weights are one array of devices.
        if key not in self._arrays:
            is_scaled = self._scale is not None and place == "weights"
            chain = WeightArray(is_scaled=is_scaled, input_groups=kinds.input_groups(layer))
            self._arrays[key] = self._filled(chain, place)
        PseudoParameter.parameterize(layer, name, self._arrays[key])

    def _surround(self, layer: nn.Module) -> None:
        places = [place for place in (INPUT_EFFECTS, OUTPUT_EFFECTS) if self._places[place]]
        if places and _reaches_signals(layer):
            for place in places:
                layer.add_module(place, self._filled(Sequential(), place).train(layer.training))
            layer.register_forward_hook(_keep_unfused)

    def _filled(self, chain: Sequential, place: str) -> Sequential:
        chain.add_sequence(*map(copy.deepcopy, self._places[place]))
        chain.graphs.finds_input_gradients = False
        for layer in random_layers(chain):
            seed = layer.seed if self._seed is None else self._seed
            layer.seed = None if seed is None else derived_seed(seed, next(self._numbers))
        return chain


def _keep_unfused(*_: object) -> None:
    """torch's fused paths would pass a layer's forward by, but they step aside for any hook."""


_keep_unfused.is_analog = True  # type: ignore[attr-defined]  # from_torch refuses other hooks.
_affect_input = _affect_output = _keep_unfused  # Models that were pickled whole name these.
