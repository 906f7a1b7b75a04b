"""The engine: settings and trials go through one executor, and end up in a context's records."""
