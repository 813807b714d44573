"""Checkpoints and graphs in files, on any file system. Nothing is pickled, and loading runs no code from a file."""

from tracer.storage.checkpoints import Checkpoint, load, open_checkpoint, save

__all__ = ["Checkpoint", "load", "open_checkpoint", "save"]
