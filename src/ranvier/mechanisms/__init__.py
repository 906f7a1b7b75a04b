"""Families of mechanisms, each built on the plain ones of ``ranvier.graph``."""
