"""This process's place in the job, and what happens when the others cannot be reached."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import math
import os
import sys
from collections.abc import Iterator
from typing import Any

from tracer.errors import TracerError, TracerValueError
from tracer.interop.lazy import jax

DEFAULT_TIMEOUT = 120.0  # seconds


class DistributedError(TracerError, ConnectionError):
    """Another process of the job is missing, late or dead."""


class Job:
    """Until `initialize` fills it in, a job of one process."""

    def __init__(self) -> None:
        self.index, self.count, self.timeout = 0, 1, DEFAULT_TIMEOUT
        self.client: Any = None
        self.meetings = itertools.count()
        self.lost: str | None = None


job = Job()


def process_index() -> int:
    """The number of this process, from 0."""
    return job.index


def process_count() -> int:
    """How many processes the job has: 1 unless `initialize` was called."""
    return job.count


def seconds(timeout: Any) -> float:
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
        raise TracerValueError(f"a time-out must be a positive number of seconds, not {timeout!r}.")
    return float(timeout)


@contextlib.contextmanager
def contact(what: str) -> Iterator[None]:
    """A block that waits for the other processes. After one failure they are out of step, so all later ones fail."""
    remedy = "Look at the logs of the other processes, and restart them all from the last checkpoint."
    if job.lost is not None:
        raise DistributedError(f"{what} cannot run, because {job.lost}.", remedy)
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        status = str(error).partition(":")[0]
        if status not in ("DEADLINE_EXCEEDED", "UNAVAILABLE", "UNKNOWN", "INTERNAL", "ABORTED", "FAILED_PRECONDITION"):
            raise
        outcome = "timed out waiting for"
        if status != "DEADLINE_EXCEEDED":
            outcome = "lost contact with"
            atexit.register(_leave)
        job.lost = f"process {job.index} of {job.count} {outcome} another process during {what}"
        raise DistributedError(f"{job.lost}.", remedy) from error


def _leave() -> None:
    """At exit JAX would wait for the dead process and then abort, burying our error under its own logs."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(1)
