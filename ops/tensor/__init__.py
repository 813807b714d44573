"""A tensor's operators, methods, subscripts and array API."""
