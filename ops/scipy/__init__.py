"""The traced forms of SciPy's functions, by subpackage."""
