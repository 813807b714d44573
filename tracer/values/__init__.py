"""What the core is made of besides arrays: symbolic sizes, pytrees, private copies and text."""
