"""Compositions as torch modules, and torch modules as compositions. Each part loads torch."""

from ranvier import checks

checks.require_torch("converting to or from a torch module")
