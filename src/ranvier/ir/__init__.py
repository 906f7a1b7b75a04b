"""One tensor IR: a closed set of ops with static shapes, traced from NumPy code."""

from ranvier.ir import numpy_api, random, serialize
from ranvier.ir.batching import batched
from ranvier.ir.build import (
    Operand,
    apply,
    as_node,
    cast,
    clip,
    concatenate,
    constant,
    exp,
    full,
    gather,
    log,
    maximum,
    narrow,
    pad,
    scatter,
    scatter_add,
    sqrt,
    stack,
    stop_gradient,
    where,
)
from ranvier.ir.control import cond, custom_gradient, foreign, scan, trace, while_loop
from ranvier.ir.gradient import gradients
from ranvier.ir.node import Node
from ranvier.ir.ops import ANY, Array, Kind, Op, Shape, Type
from ranvier.ir.printer import to_text
from ranvier.ir.program import Program, dependents, placeholder, substitute, walk

__all__ = [
    "ANY",
    "Array",
    "Kind",
    "Node",
    "Op",
    "Operand",
    "Program",
    "Shape",
    "Type",
    "apply",
    "as_node",
    "batched",
    "cast",
    "clip",
    "concatenate",
    "cond",
    "constant",
    "custom_gradient",
    "dependents",
    "exp",
    "foreign",
    "full",
    "gather",
    "gradients",
    "log",
    "maximum",
    "narrow",
    "numpy_api",
    "pad",
    "placeholder",
    "random",
    "scan",
    "scatter",
    "scatter_add",
    "serialize",
    "sqrt",
    "stack",
    "stop_gradient",
    "substitute",
    "to_text",
    "trace",
    "walk",
    "where",
    "while_loop",
]
