"""Tracebacks that show the user's frames and not ours."""

from __future__ import annotations

from types import TracebackType

from tracer.errors import is_own_file
from tracer.settings import config


def hide_own_frames(error: BaseException) -> None:
    """Call it in an `except` block that ends in a bare `raise`, which adds no frame back."""
    if config.full_tracebacks:
        return
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    kept = None
    for entry in reversed(entries):
        file = entry.tb_frame.f_code.co_filename
        if not is_own_file(file) or file.startswith("<tracer graph"):  # generated code names the user's line
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = kept
