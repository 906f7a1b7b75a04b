"""Compositions as torch modules, and torch modules as compositions. Each part loads torch."""
