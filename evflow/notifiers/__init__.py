"""Ready-made callbacks, one module each."""
