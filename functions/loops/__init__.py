"""Python's loops and branches, captured as ops. `rolling.py` traces one loop, and `policy.py` says when to."""
