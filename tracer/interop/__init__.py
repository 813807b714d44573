"""Where other libraries meet tensors: their functions, their arrays and their plug-ins."""
