"""Ready-made tasks, one module each."""
