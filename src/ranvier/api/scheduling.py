"""The public names of schedulers, conditions and time."""
