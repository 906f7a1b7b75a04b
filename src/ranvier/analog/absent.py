"""The names of AnalogVNN that have no counterpart, each with what to use in its place."""

from ranvier import checks

_ADVICE = {
    "AccumulateGrad": "a backward graph sums the gradients that meet at a node",
    "LinearBackpropagation": "autograd differentiates Linear; use set_backward_function to differ",
    "ModelGraphState": "use ModelGraph",
    "AcyclicDirectedGraph": "use a ModelGraph's forward_graph or backward_graph",
    "train": "use model.train_on(loader)",
    "test": "use model.test_on(loader)",
    "AutoGradDot make_autograd_obj_from_outputs size_to_str resize_graph get_fn_name": (
        "use get_autograd_dot_from_outputs, and edit the graphviz.Digraph that it gives"
    ),
    "make_autograd_obj_from_module get_autograd_dot_from_trace parse_trace_graph": (
        "use get_autograd_dot_from_module"
    ),
    "save_autograd_graph_from_trace": "use save_autograd_graph_from_module",
    "nn fn graph parameter utils": "its public names are in ranvier.analog itself",
}
_ABSENT = {name: advice for names, advice in _ADVICE.items() for name in names.split()}


def absent(name: str, known: list[str]) -> AttributeError:
    """The error for a name that the package lacks."""
    hint = f" It is a part of AnalogVNN that is absent: {_ABSENT[name]}." if name in _ABSENT else ""
    return AttributeError(
        f"ranvier.analog has no {name!r}.{hint or checks.suggestion(name, known)}"
    )
