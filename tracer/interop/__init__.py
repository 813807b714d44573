"""Where other code meets tensors: Python's branches, and other libraries' functions, arrays and plug-ins."""
