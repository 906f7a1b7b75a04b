"""Files: weights and checkpoints. Each write is atomic, and reading one never runs code."""
