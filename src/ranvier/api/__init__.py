"""What ``ranvier`` exports: the ``core``, and the ``families`` that load when first used."""
