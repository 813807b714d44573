"""Seeing all that a function does, by compiling it again with hooks."""
