"""Running and training: data, contexts, the loop over epochs, and what it leaves on record."""
