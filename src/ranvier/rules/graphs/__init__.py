"""Optimizers as graph dicts: read, check, run, script, lift and encode them. This needs torch."""
