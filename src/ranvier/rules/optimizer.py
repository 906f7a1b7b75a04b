"""A rule as a ``torch.optim.Optimizer``."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from ranvier import checks, ir
from ranvier.backends.torch import TorchFunction
from ranvier.errors import ArgumentError, SettingError
from ranvier.ir.fading import quantized
from ranvier.rules.hessian import curvature_signals
from ranvier.updates import Rule, as_rule
from ranvier.updates.operations import CURVATURE_SIGNALS, SHAPE_SIGNALS, SIGNALS, Extent
from ranvier.updates.underflow import fading_outputs

Group = dict[str, Any]

_LOSSES = ("loss", "prev_loss")
# What torch's optimizers read from a group. In a rule these are constants.
_CONSTANTS = {
    *("weight_decay", "decoupled_weight_decay", "momentum", "dampening", "nesterov", "betas"),
    *("eps", "alpha", "centered", "amsgrad", "lr_decay", "initial_accumulator_value", "etas"),
    *("step_sizes", "maximize", "differentiable", "k"),
}


@functools.lru_cache(256)
def _update(rule: Rule, shape: ir.Shape, precision: str) -> tuple[list[str], TorchFunction]:
    """The names of what a rule takes, and its function for a parameter of some shape."""
    known = {
        name: ir.placeholder(ir.Type(shape if SIGNALS.get(name) != Extent.SCALAR else ()))
        for name in ("param", *rule.asks)
        if name not in SHAPE_SIGNALS
    }
    fading, found = fading_outputs(rule.formula), rule.update(known)
    outputs = [quantized(x, precision) if name in fading else x for name, x in found.items()]
    program = ir.Program(list(known.values()), outputs)
    return list(known), TorchFunction(program, mapped=())


class RuleOptimizer(torch.optim.Optimizer):
    """Applies a rule to each parameter that has a gradient.

    A group may have its own ``"lr"`` and its own ``"rule"``. Each parameter's state has ``step``,
    the rule's own state by name and, if the rule reads it, ``prev_loss``.
    """

    def __init__(self, rule: Rule, parameters: Iterable[Any], lr: float | None = None) -> None:
        self.rule, self._given_rate = rule, lr
        self._rules: list[Rule] = []
        rate = rule.learning_rate if lr is None else lr
        try:
            super().__init__(parameters, {} if rate is None else {"lr": rate})
        except SettingError:
            raise
        except (TypeError, ValueError) as error:
            raise SettingError(f"the parameters for {rule!r} cannot be used: {error}") from None
        if lr is not None and not any("learning_rate" in used.asks for used in self._rules):
            raise _no_rate_error(rule)

    def add_param_group(self, param_group: Group) -> None:
        """Add some parameters, with any ``"lr"`` and ``"rule"`` of their own."""
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise checks.refuse("a parameter group", 'a dict with "params"', param_group)
        group = dict(param_group)
        rule = as_rule("the rule of a parameter group", group.pop("rule", self.rule))
        if rule.is_local:
            raise SettingError(
                f"{rule!r} learns from activity, which a torch optimizer does not see; use it in "
                "a composition"
            )
        _refuse_constants(group)
        self._set_rate(group, rule)
        super().add_param_group(group)
        for parameter in group["params"]:
            if not parameter.is_floating_point():
                self.param_groups.pop()
                raise checks.refuse(f"each parameter of {rule!r}", "real", parameter.dtype)
        if "learning_rate" not in rule.asks:
            group.pop("lr", None)
        self._rules.append(rule)

    def _set_rate(self, group: Group, rule: Rule) -> None:
        given = [group.pop(key) for key in ("lr", "learning_rate") if key in group]
        if len(given) > 1:
            raise SettingError('a parameter group has both "lr" and "learning_rate"; give one')
        if "learning_rate" not in rule.asks:
            if given:
                raise _no_rate_error(rule)
            return
        rates = (*given, self._given_rate, rule.learning_rate, self.defaults.get("lr"))
        if (rate := next((rate for rate in rates if rate is not None), None)) is None:
            raise SettingError(f"{rule!r} has no learning rate of its own; give learning_rate=")
        group["lr"] = checks.number(f"the learning rate of {rule!r}", rate, 0)

    def step(
        self, closure: Callable[[], Any] | None = None, *, loss: Tensor | float | None = None
    ) -> Any:
        """Update the parameters, and return the loss.

        A rule that reads the loss takes it from what ``closure`` returns, or else from ``loss``.
        One that reads ``hessian_product`` needs that loss with its graph retained, or else
        gradients that were taken with ``create_graph=True``.
        """
        for group, rule in zip(self.param_groups, self._rules, strict=True):
            _refuse_late_settings(group, rule)
        if closure is not None:
            if loss is not None or not callable(closure):
                raise ArgumentError("step takes a function as closure, or loss=, and not both")
            with torch.enable_grad():
                loss = closure()
        shared = {"loss": self._as_number(loss)} if self._reads_loss() else {}
        curvatures = self._curvatures(loss)
        with torch.no_grad():
            for group, rule in zip(self.param_groups, self._rules, strict=True):
                signals = shared | {"learning_rate": float(group.get("lr", 0.0))}
                for parameter in group["params"]:
                    if _is_moved(parameter):
                        self._move(parameter, rule, signals | curvatures.get(parameter, {}))
                    if "prev_loss" in rule.asks and self.state.get(parameter):
                        self.state[parameter]["prev_loss"] = shared["loss"]
        return loss

    def _curvatures(self, loss: object) -> dict[Tensor, dict[str, Tensor]]:
        """These signals come first, since moving any parameter would spoil the loss's graph."""
        askers = {
            parameter: rule
            for group, rule in zip(self.param_groups, self._rules, strict=True)
            if any(name in rule.asks for name in CURVATURE_SIGNALS)
            for parameter in filter(_is_moved, group["params"])
        }
        return curvature_signals(askers, loss) if askers else {}

    def _reads_loss(self) -> bool:
        return any(name in rule.asks for rule in self._rules for name in _LOSSES)

    def _as_number(self, loss: Any) -> float:
        if loss is None:
            raise ArgumentError(
                f"{self.rule!r} reads the loss; call step(loss=loss), or step(closure) with a "
                "function that returns it"
            )
        array = checks.real_array("the loss", loss)
        if array.size != 1:
            raise checks.refuse("the loss", "one number", array)
        return float(array.item())

    def _move(self, parameter: Tensor, rule: Rule, signals: Mapping[str, float | Tensor]) -> None:
        state, grad = self.state[parameter], parameter.grad
        assert grad is not None
        working = _working_dtype(parameter)
        if not state:
            state.update(
                {name: torch.zeros_like(parameter, dtype=working) for name in rule.state}, step=0
            )
        known = {"prev_loss": signals.get("loss"), **state, **signals, "step": state["step"] + 1.0}
        known |= {"param": parameter, "grad": grad.to_dense()}
        names, update = _update(rule, tuple(parameter.shape), torch.finfo(working).dtype)
        given = (known[name] for name in names)
        new, *kept = update(*(x.to(working) if isinstance(x, Tensor) else x for x in given))
        borrowed = (parameter.data_ptr(), known["grad"].data_ptr())
        for name, value in zip(rule.state, kept, strict=True):
            must_copy = value.data_ptr() in borrowed
            state[name] = value.to(working, copy=must_copy).contiguous()
        parameter.copy_(new)
        state["step"] += 1

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from a ``state_dict``. If it does not fit the rules, nothing changes."""
        if not isinstance(state_dict, dict) or not {"state", "param_groups"} <= state_dict.keys():
            raise checks.refuse("a state_dict", "a dict of state and param_groups", state_dict)
        saved_groups = state_dict["param_groups"]
        if not isinstance(state_dict["state"], dict) or not _are_groups(saved_groups):
            wanted = "a dict of state by parameter, and a list of groups with their params"
            raise checks.refuse("a state_dict", wanted, state_dict)
        sizes = [[len(g["params"]) for g in groups] for groups in (self.param_groups, saved_groups)]
        if sizes[0] != sizes[1]:
            raise checks.refuse("the sizes of the saved groups", str(sizes[0]), sizes[1])
        exact = []
        for saved, group, rule in zip(saved_groups, self.param_groups, self._rules, strict=True):
            if ("lr" in saved) != ("lr" in group):
                raise SettingError(f"only one of {rule!r} and the state_dict has a learning rate")
            for key, parameter in zip(saved["params"], group["params"], strict=True):
                if state := state_dict["state"].get(key):
                    _check_state(f"the saved state of parameter {key}", state, rule, parameter)
                    if _working_dtype(parameter) != parameter.dtype:
                        exact += [(parameter, name, state[name]) for name in rule.state]
        super().load_state_dict(state_dict)
        for parameter, name, tensor in exact:  # torch has rounded these to the parameter's type.
            working = _working_dtype(parameter)
            self.state[parameter][name] = tensor.to(parameter.device, working, copy=True)

    def __getstate__(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("rule", "_rules", "_given_rate")}
        return super().__getstate__() | own


def _refuse_constants(group: Group) -> None:
    if fixed := sorted(group.keys() & _CONSTANTS):
        raise SettingError(
            f"a parameter group has {fixed[0]!r}, which is a constant within a rule; give the "
            f'group a rule of its own, as in {{"params": ..., "rule": rules.adamw(...)}}'
        )


def _refuse_late_settings(group: Group, rule: Rule) -> None:
    """Refuse what was written into a group after it was added, and would be ignored."""
    _refuse_constants(group)
    if "rule" in group:
        raise SettingError("the rule of a parameter group is fixed once the group has been added")
    if "learning_rate" not in rule.asks and group.keys() & {"lr", "learning_rate"}:
        raise _no_rate_error(rule)
    if "learning_rate" in group:
        raise SettingError('a parameter group keeps its rate as "lr"; write that one')


def _is_moved(parameter: Tensor) -> bool:
    return parameter.grad is not None and parameter.numel() > 0


def _are_groups(groups: object) -> bool:
    return isinstance(groups, list | tuple) and all(
        isinstance(group, dict) and isinstance(group.get("params"), list | tuple)
        for group in groups
    )


def _working_dtype(parameter: Tensor) -> torch.dtype:
    """Half precision could hold neither a squared gradient nor the count of steps."""
    return torch.promote_types(parameter.dtype, torch.float32)


def _no_rate_error(rule: Rule) -> SettingError:
    return SettingError(
        f"{rule!r} takes no learning rate; give its function a learning_rate argument, or drop "
        "the rate"
    )


def _check_state(what: str, state: dict[str, Any], rule: Rule, parameter: Tensor) -> None:
    names = {"step", *rule.state, *({"prev_loss"} & set(rule.asks))}
    if state.keys() != names:
        raise checks.refuse(f"the names in {what}", f"{sorted(names)} for {rule!r}", sorted(state))
    checks.whole(f"step in {what}", state["step"], 0)
    for name in rule.state:
        if (shape := getattr(state[name], "shape", None)) != parameter.shape:
            raise checks.refuse(f"the shape of {name!r} in {what}", str(parameter.shape), shape)
