"""The error of functions."""

from ranvier.errors import SettingError

__all__ = ["FunctionError"]


class FunctionError(SettingError):
    """A function's parameters or options are wrong, or do not fit its variable."""
