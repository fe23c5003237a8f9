"""Ready-made sensors, one module each."""
