"""The public names of integrators, decision mechanisms and competitive layers."""
