"""The migration of pickles from the first release. ``component.pickles`` loads it on demand."""
