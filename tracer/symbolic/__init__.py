"""Tracing with shapes alone: the bodies of loops and branches, and graphs whose sizes are symbols."""
