"""``functools.cached_property`` as it is from Python 3.12 on.

In 3.11 all instances of a class share one lock. Threads then wait on each other's objects, and a
child that is forked meanwhile waits for ever.
"""

from contextlib import nullcontext
from functools import cached_property as _cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    cached_property = _cached_property
else:

    def cached_property(function):
        """A property that is worked out once for each instance, without a lock."""
        made = _cached_property(function)
        made.lock = nullcontext()
        return made
