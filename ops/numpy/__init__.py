"""The traced forms of NumPy's functions, by the chapters of its manual, and those of `math`."""
