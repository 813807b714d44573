"""Graphs, shown to people."""
