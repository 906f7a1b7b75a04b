"""Declarations: mechanisms, projections and conditions, and the graphs that they make."""
