"""A rule as a ``torch.optim.Optimizer``."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ranvier import checks
from ranvier.errors import ArgumentError, RanvierError, SettingError
from ranvier.rules.hessian import curvature_signals
from ranvier.rules.tensors import View, update_of, with_senders_first
from ranvier.updates import Rule, as_rule
from ranvier.updates.operations import CURVATURE_SIGNALS, NOISE, PROGRESS, SCHEDULE_STEPS
from ranvier.updates.rule import STORED
from ranvier.updates.shapes import FULL, require_room

Group = dict[str, Any]

_LOSSES = ("loss", "prev_loss")
# What torch's optimizers read from a group. In a rule these are constants.
_CONSTANTS = {
    *("weight_decay", "decoupled_weight_decay", "momentum", "dampening", "nesterov", "betas"),
    *("eps", "alpha", "centered", "amsgrad", "lr_decay", "initial_accumulator_value", "etas"),
    *("step_sizes", "maximize", "differentiable", "k", "ns_coefficients", "ns_steps"),
    *("adjust_lr_fn", "shampoo_beta", "precondition_frequency", "precondition_1d", "correct_bias"),
    *("normalize_grads", "warmup_steps", "r", "weight_lr_power"),
}


_POINT = "gradient point"
"""The state that keeps a parameter's value for training, while ``eval`` shows the weights."""


class RuleOptimizer(torch.optim.Optimizer):
    """A ``torch.optim.Optimizer`` that applies a rule. ``rule.optimizer(...)`` makes one.

    Each parameter's state has ``step``, the rule's own state by name and, if the rule reads it,
    ``prev_loss``.

    Args:
        rule: The rule of every group that names no other.
        parameters: Tensors, groups of them as in ``add_param_group``, or a module.
        lr: The learning rate. None is the rule's own.
        schedule_steps: The length of the schedule, for a rule that follows one.
    """

    def __init__(
        self,
        rule: Rule,
        parameters: Iterable[Any] | nn.Module,
        lr: float | None = None,
        schedule_steps: int | None = None,
    ) -> None:
        self.rule, self._given_rate = rule, lr
        self._rules: list[Rule] = []
        self._senders_first: set[Tensor] = set()
        self._schedule_steps = schedule_steps
        if schedule_steps is not None:
            self._schedule_steps = checks.count("schedule_steps", schedule_steps)
        if isinstance(parameters, nn.Module):
            self._senders_first.update(with_senders_first(parameters))
            parameters = parameters.parameters()
        rate = rule.learning_rate if lr is None else lr
        try:
            super().__init__(parameters, {} if rate is None else {"lr": rate})
        except SettingError:
            raise
        except (TypeError, ValueError) as error:
            raise SettingError(f"the parameters for {rule!r} cannot be used: {error}") from None
        if lr is not None and not any("learning_rate" in used.asks for used in self._rules):
            raise _no_rate_error(rule)
        if schedule_steps is not None and not any(used.follows_schedule for used in self._rules):
            raise SettingError(
                f"schedule_steps has no effect, since nothing in {rule!r} follows a schedule; for "
                "the rate, use one of torch's schedulers"
            )

    def add_param_group(self, param_group: Group) -> None:
        """Add a group of parameters to train.

        Args:
            param_group: A dict with "params". It may have its own "lr" and its own "rule", and
                "senders_first": True for weights that are stored as an embedding's are.
        """
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise checks.refuse("a parameter group", 'a dict with "params"', param_group)
        group = dict(param_group)
        rule = as_rule("the rule of a parameter group", group.pop("rule", self.rule))
        if rule.is_local:
            raise SettingError(
                f"{rule!r} learns from activity, which a torch optimizer does not see; use it in "
                "a composition"
            )
        if rule.follows_schedule and self._schedule_steps is None:
            raise SettingError(
                f"{rule!r} follows a schedule, so it must know how many steps that has; give "
                "optimizer() schedule_steps="
            )
        senders_first = checks.flag("senders_first of a group", group.pop("senders_first", False))
        if senders_first and rule.axes == STORED:
            raise SettingError(f'senders_first has no effect on {rule!r}, which has axes="stored"')
        _refuse_constants(group)
        self._set_rate(group, rule)
        super().add_param_group(group)
        try:
            for parameter in group["params"]:
                _check_parameter(parameter, rule, senders_first or parameter in self._senders_first)
        except RanvierError:
            self.param_groups.pop()
            raise
        if "learning_rate" not in rule.asks:
            group.pop("lr", None)
        self._rules.append(rule)
        self._senders_first.update(group["params"] if senders_first else ())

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
        if any(_POINT in self.state[parameter] for parameter, _ in self._offsets()):
            raise SettingError(
                f"the parameters hold the average of {self.rule!r}, since eval() was called; call "
                "train() of the optimizer before the next gradient"
            )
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

    def eval(self) -> None:
        """Put the weights to use in the parameters, such as the average of a schedule-free rule.

        Until ``train`` is called, they no longer hold the point at which gradients are taken.
        For a rule with no ``offset`` the two are the same, and nothing changes.
        """
        for parameter, offset in self._offsets():
            if _POINT not in self.state[parameter]:
                self.state[parameter][_POINT] = parameter.detach().clone()
                parameter.detach().sub_(offset)

    def train(self) -> None:
        """Undo ``eval``, exactly."""
        for parameter, _ in self._offsets():
            if _POINT in self.state[parameter]:
                parameter.detach().copy_(self.state[parameter].pop(_POINT))

    def _offsets(self) -> Iterator[tuple[Tensor, Tensor]]:
        for group, rule in zip(self.param_groups, self._rules, strict=True):
            for parameter in group["params"] if rule.formula.offset else ():
                if state := self.state.get(parameter):
                    yield parameter, state[rule.formula.offset]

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
        view, offset = (
            View.of(rule, parameter, parameter in self._senders_first),
            rule.formula.offset,
        )
        if not state:
            for name, extent in rule.formula.shapes.items():
                state[name] = parameter.new_zeros(view.shape_of(extent), dtype=working)
            state["step"] = 0
        known: dict[str, Any] = {"prev_loss": signals.get("loss"), **signals}
        known |= self._schedule_at(state["step"])
        known |= {**state, "step": state["step"] + 1.0, "grad": grad.to_dense()}
        known["param"] = parameter if offset is None else parameter - state[offset]
        if NOISE in rule.signals:
            known[NOISE] = torch.randn_like(parameter, dtype=working)
        names, update = update_of(rule, view, torch.finfo(working).dtype)
        given = (known[name] for name in names)
        new, *kept = update(*(x.to(working) if isinstance(x, Tensor) else x for x in given))
        borrowed = (parameter.data_ptr(), known["grad"].data_ptr())
        for name, value in zip(rule.state, kept, strict=True):
            must_copy = value.data_ptr() in borrowed
            state[name] = value.to(working, copy=must_copy).contiguous()
        parameter.copy_(new if offset is None else new + state[offset])
        state["step"] += 1

    def _schedule_at(self, step: int) -> dict[str, float]:
        """The signals of the schedule. After its end, they stay those of its last step."""
        if (steps := self._schedule_steps) is None:
            return {}
        return {PROGRESS: min(step, steps - 1) / steps, SCHEDULE_STEPS: float(steps)}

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
                    view = View.of(rule, parameter, parameter in self._senders_first)
                    _check_state(f"the saved state of parameter {key}", state, rule, view)
                    if _working_dtype(parameter) != parameter.dtype:
                        exact += [(parameter, name, state[name]) for name in rule.state]
        super().load_state_dict(state_dict)
        for parameter, name, tensor in exact:  # torch has rounded these to the parameter's type.
            working = _working_dtype(parameter)
            self.state[parameter][name] = tensor.to(parameter.device, working, copy=True)

    def __getstate__(self) -> dict[str, Any]:
        own = ("rule", "_rules", "_given_rate", "_senders_first", "_schedule_steps")
        return super().__getstate__() | {name: getattr(self, name) for name in own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "rule" in state:  # The first release had neither of these.
            state = {"_senders_first": set(), "_schedule_steps": None} | state
        super().__setstate__(state)


def _check_parameter(parameter: Tensor, rule: Rule, senders_first: bool) -> None:
    if not parameter.is_floating_point():
        raise checks.refuse(f"each parameter of {rule!r}", "real", parameter.dtype)
    for _, extent in rule.formula.squares if parameter.is_cpu and parameter.requires_grad else ():
        shape = View.of(rule, parameter, senders_first).shape_of(extent)
        require_room(rule, shape, _working_dtype(parameter).itemsize)


def _refuse_constants(group: Group) -> None:
    if fixed := sorted(group.keys() & _CONSTANTS):
        raise SettingError(
            f"a parameter group has {fixed[0]!r}, which is a constant within a rule; give the "
            f'group a rule of its own, as in {{"params": ..., "rule": rules.adamw(...)}}'
        )


def _refuse_late_settings(group: Group, rule: Rule) -> None:
    """Refuse what was written into a group after it was added, and would be ignored."""
    _refuse_constants(group)
    for key in sorted(group.keys() & {"rule", "senders_first"}):
        raise SettingError(f"the {key} of a parameter group is fixed once the group has been added")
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


def _check_state(what: str, state: dict[str, Any], rule: Rule, view: View) -> None:
    names = {"step", *rule.state, *({"prev_loss"} & set(rule.asks))}
    if state.keys() - ({_POINT} if rule.formula.offset else set()) != names:
        raise checks.refuse(f"the names in {what}", f"{sorted(names)} for {rule!r}", sorted(state))
    checks.whole(f"step in {what}", state["step"], 0)
    for name in sorted(state.keys() - {"step", "prev_loss"}):
        wanted = torch.Size(view.shape_of(rule.formula.shapes.get(name, FULL)))
        if (shape := getattr(state[name], "shape", None)) != wanted:
            raise checks.refuse(f"the shape of {name!r} in {what}", str(wanted), shape)
