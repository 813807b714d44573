"""What the core is made of besides arrays: symbolic sizes, pytrees and private copies."""
