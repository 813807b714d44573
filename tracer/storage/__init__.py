"""Checkpoints and graphs in files, on any file system. Nothing is pickled, and loading runs no code from a file."""

from tracer.storage.checkpoints import Checkpoint, load, open_checkpoint, save
from tracer.storage.graphs import load_graph

__all__ = ["Checkpoint", "load", "load_graph", "open_checkpoint", "save"]
