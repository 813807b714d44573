"""What the core is made of besides arrays: symbolic sizes, indices, pytrees, private copies and text."""
