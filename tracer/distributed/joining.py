"""Joining the processes of a job."""

from __future__ import annotations

import math
import os
import re
import socket
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from tracer.distributed import runtime
from tracer.distributed.job import DEFAULT_TIMEOUT, DistributedError, job, seconds
from tracer.errors import TracerError, TracerValueError
from tracer.interop.lazy import jax
from tracer.settings import config

_RETRY_SECONDS = 0.1
_GRACE_SECONDS = 30  # JAX's own time-out aborts the process, so it is set to come this long after ours


def initialize(
    coordinator_address: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    local_device_ids: Sequence[int] | None = None,
    *,
    timeout: float = DEFAULT_TIMEOUT,
    cluster_detection_method: str | None = None,
) -> None:
    """Join this process to a job. Call it in every process, before anything uses a device.

    Anyone who can reach the job's ports can join it or disturb it: keep it on a network that you trust.

    Parameters
    ----------
    coordinator_address : str, optional
        `"host:port"`. Process 0 listens there and nowhere else, and the others retry until it does.
        By default `TRACER_COORDINATOR_ADDRESS`.
    num_processes, process_id : int, optional
        By default `TRACER_NUM_PROCESSES` and `TRACER_PROCESS_ID`.
    local_device_ids : sequence of int, optional
        The GPUs of this machine that this process uses, if not all.
    timeout : float
        Seconds to wait for the others, here and by default in `barrier` and `publish`.
        A process that dies is noticed within this time too.
    cluster_detection_method : str, optional
        Asks JAX to find what is not given: `"slurm"`, `"ompi"`, `"k8s"` and so on, or `"auto"` to try each,
        which may query a cloud's metadata service. By default nothing is detected.

    Raises
    ------
    DistributedError
        If the coordinator or another process does not turn up in time.
    """
    timeout = seconds(timeout)
    address = coordinator_address or os.environ.get("TRACER_COORDINATOR_ADDRESS") or None
    count, index = _integer(num_processes, "num_processes"), _integer(process_id, "process_id")
    if cluster_detection_method not in (None, "deactivate"):
        address, count, index, local_device_ids = runtime.detect(
            str(cluster_detection_method), address, count, index, local_device_ids, math.ceil(timeout)
        )
    for name, value in {"coordinator_address": address, "num_processes": count, "process_id": index}.items():
        if value is None:
            raise TracerValueError(f"initialize needs `{name}`.", f"Pass it, or set TRACER_{name.upper()}.")
    if not 0 <= index < count:
        raise TracerValueError(f"process_id must be at least 0 and below num_processes ({count}), not {index}.")
    host, port = _split(address)
    if jax.distributed.is_initialized() or runtime.has_started():
        raise TracerError(
            "initialize must be called once, before anything uses JAX or a device.",
            "Make it the first call of the program.",
        )
    deadline = time.monotonic() + timeout
    own_host = _claim(host, port) if index == 0 else _reach(host, port, deadline, timeout)
    _connect(
        deadline,
        coordinator_address=address,
        coordinator_bind_address=f"[{own_host}]:{port}" if ":" in own_host else f"{own_host}:{port}",
        num_processes=count,
        process_id=index,
        local_device_ids=local_device_ids,
        cluster_detection_method="deactivate",
        initialization_timeout=math.ceil(timeout) + _GRACE_SECONDS,
        heartbeat_timeout_seconds=max(int(timeout / 2), 1),
    )
    runtime.bind_cpu_collectives(own_host)
    job.index, job.count, job.timeout, job.client = index, count, timeout, runtime.client()
    config.invalidate()
    jax.devices()  # the processes exchange their lists, which all must do at the same point


def _integer(value: Any, name: str) -> Any:
    if value is None:
        value = os.environ.get(f"TRACER_{name.upper()}") or None
    if value is not None and not re.fullmatch(r"-?\d+", str(value).strip()):
        raise TracerValueError(f"`{name}` (or TRACER_{name.upper()}) must be an integer, not {value!r}.")
    return None if value is None else int(value)


def _split(address: Any) -> tuple[str, int]:
    parts = re.fullmatch(r"([\w.-]+|\[[\w:.%]+\]):(\d+)", str(address))
    if parts is None or not 0 < int(parts[2]) < 2**16:
        raise TracerValueError(f"the coordinator's address must be written host:port, not {address!r}.")
    return parts[1].strip("[]"), int(parts[2])


def _claim(host: str, port: int) -> str:
    """The numeric address to listen on. JAX would crash on one that it cannot bind, or share a port that is taken."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(address)
            return str(address[0])
    except OSError as error:
        raise DistributedError(
            f"process 0 cannot listen on {host}:{port} ({error}).",
            "Give it an address of its own machine, and a free port.",
        ) from None


def _reach(host: str, port: int, deadline: float, timeout: float) -> str:
    """Wait for the coordinator to listen. Returns this machine's address on the way there."""
    while True:
        try:
            with socket.create_connection((host, port), max(deadline - time.monotonic(), _RETRY_SECONDS)) as probe:
                return str(probe.getsockname()[0])
        except OSError as error:
            if time.monotonic() >= deadline:
                raise DistributedError(
                    f"no coordinator answered at {host}:{port} within {timeout:g} seconds ({error}).",
                    "Check that process 0 is running, and that it was given this same address.",
                ) from None
            time.sleep(_RETRY_SECONDS)


def _connect(deadline: float, **options: Any) -> None:
    outcome: Future[None] = Future()

    def connect() -> None:
        try:
            jax.distributed.initialize(**options)
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=connect, name="tracer-initialize", daemon=True).start()
    try:
        outcome.result(max(deadline - time.monotonic(), 1))
    except TimeoutError:
        raise DistributedError(
            f"not all {options['num_processes']} processes joined at {options['coordinator_address']} in time.",
            "Check that each is running, with this address and a process_id of its own. This process must now exit.",
        ) from None
