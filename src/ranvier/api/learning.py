"""The public names of learning pathways and their functions."""
