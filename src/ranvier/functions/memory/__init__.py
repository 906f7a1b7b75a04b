"""Functions that keep their earlier variables, in a table of fixed capacity with a count."""
