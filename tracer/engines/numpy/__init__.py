"""The `graph` engine, which generates NumPy source."""
