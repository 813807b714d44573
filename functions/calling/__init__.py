"""What every public call passes through: wrappers, foreign arrays, the check for NaN, and tidy tracebacks."""
