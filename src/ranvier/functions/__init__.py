"""Formulas, each written once and traced to the IR: transfer functions, noise and losses."""
