"""`function`: its signatures, its traces, and when it makes another."""
