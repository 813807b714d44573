"""A line that says what a long first call is doing. It shows in a terminal or a notebook, and never in a pipe."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator

DELAY, _INTERVAL = 2.0, 0.2  # seconds

_doing: list[Callable[[], str]] = []
"""What the main thread is in the middle of, outermost first."""
_erasers: list[Callable[[], None]] = []
"""What takes the line away, while there is one."""


def erase() -> None:
    """Take the line off the screen until there is more to say, since the user's code may be about to print."""
    while _erasers and _is_watched():
        _erasers.pop()()


def _is_watched() -> bool:
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    is_terminal = sys.stderr is not None and not getattr(sys.stderr, "closed", False) and sys.stderr.isatty()
    return (is_notebook or is_terminal) and threading.current_thread() is threading.main_thread()


def _show(start: float, finished: threading.Event) -> None:
    if finished.wait(DELAY):
        return
    from tqdm import tqdm

    with tqdm(bar_format="{desc}", leave=False) as line:
        while True:
            # A debugger's prompt, or the user's own slow code, is not to be written over.
            if text := "".join(describe() for describe in _doing[-1:]):
                line.set_description_str(f"tracer: {text} ({time.perf_counter() - start:.0f} s)")
                _erasers[:] = [line.clear]
            if finished.wait(_INTERVAL):
                return


@contextlib.contextmanager
def doing(describe: Callable[[], str]) -> Iterator[None]:
    """`describe` is asked now and then, from another thread, and gives "" if nothing has moved."""
    if not _is_watched():
        yield
        return
    finished = threading.Event()
    shower = threading.Thread(target=_show, args=(time.perf_counter(), finished), name="tracer-progress", daemon=True)
    _doing.append(describe)
    try:
        if len(_doing) == 1:
            shower.start()
        yield
    finally:
        _doing.pop()
        finished.set()
        if shower.is_alive():
            shower.join()  # so that the line is gone before anything else is printed
            _erasers.clear()
