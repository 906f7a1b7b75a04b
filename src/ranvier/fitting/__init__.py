"""Fit a composition's parameters to a table of observed trials, by simulation."""

__all__: list[str] = []
