"""Optimizers as graph dicts: read, check, run, script, lift and encode them. This needs torch."""

from ranvier import checks

checks.require_torch("an optimizer's graph dict")
