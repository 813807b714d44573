"""What users do to functions: trace, differentiate, batch, and run them on an engine."""
