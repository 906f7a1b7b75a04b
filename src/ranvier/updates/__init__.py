"""Update rules: how a parameter changes, as a formula that is traced to the IR."""

from ranvier.updates.catalogue import as_rule
from ranvier.updates.rule import Rule

__all__ = ["Rule", "as_rule"]
