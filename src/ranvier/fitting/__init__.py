"""Fit a composition's parameters to a table of observed trials, by simulation."""

from ranvier.fitting.front import fit
from ranvier.fitting.result import Fit

__all__ = ["Fit", "fit"]
