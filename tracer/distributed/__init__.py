"""Several processes as one job, on JAX's distributed runtime. Its transport is not authenticated."""

from tracer.distributed.job import DistributedError, process_count, process_index
from tracer.distributed.joining import initialize
from tracer.distributed.meeting import barrier, publish, save

__all__ = ["DistributedError", "barrier", "initialize", "process_count", "process_index", "publish", "save"]
