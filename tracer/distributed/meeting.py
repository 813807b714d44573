"""Where the processes of a job wait for each other. All must make these calls in the same order."""

from __future__ import annotations

import base64
import json
import math
from typing import Any

import numpy as np

from tracer.distributed.job import DistributedError, contact, job, seconds
from tracer.engines.xla.shardings import is_device_array
from tracer.errors import TracerError, TracerTypeError, TracerValueError
from tracer.storage import checkpoints

_LARGEST = 1 << 20  # bytes in a published message


def _milliseconds(timeout: float | None) -> int:
    return math.ceil(1000 * seconds(job.timeout if timeout is None else timeout))


def barrier(*, timeout: float | None = None) -> None:
    """Wait until every process has called this, for at most `timeout` seconds: by default, that of `initialize`."""
    patience = _milliseconds(timeout)
    if job.count > 1:
        with contact("a barrier"):
            job.client.wait_at_barrier(f"tracer-{next(job.meetings)}", patience)


def publish(value: Any = None, source: int = 0, *, timeout: float | None = None) -> Any:
    """Return, in every process, the value that the process `source` passed.

    Parameters
    ----------
    value
        Numbers, strings, bytes, `None` and numeric arrays, in lists, tuples and dicts: up to 1 MB, encoded.
        Nothing is pickled. In the other processes it is ignored.
    source : int
    timeout : float, optional
        Seconds to wait. By default, that of `initialize`.
    """
    patience = _milliseconds(timeout)
    if not isinstance(source, int) or not 0 <= source < job.count:
        raise TracerValueError(f"there is no process {source!r} in a job of {job.count}.")
    message, refusal = "", None
    if job.index == source:
        try:
            message = _message(value)
        except TracerError as error:  # the others are waiting, and must hear of it
            message, refusal = json.dumps({"refused": error.cause}), error
    if job.count > 1:
        with contact("publish"):
            key = f"tracer-{next(job.meetings)}"
            if job.index == source:
                job.client.key_value_set(key, message)
            message = job.client.blocking_key_value_get(key, patience)
            job.client.wait_at_barrier(key, patience)
            if job.index == source:
                job.client.key_value_delete(key)
    content = json.loads(message)
    if "refused" in content:
        raise refusal or DistributedError(f"process {source} could not publish: {content['refused']}")
    return _decoded(content["value"])


def save(url: Any, tree: Any, *, timeout: float | None = None, storage_options: Any = None) -> None:
    """`tracer.save`, done by process 0 alone. Every process returns once the file is whole, or raises if it is not.

    Parameters
    ----------
    url, tree, storage_options
        As for `tracer.save`.
    timeout : float, optional
        Seconds to wait for the other processes: by default, that of `initialize`.
    """
    failure = None
    if job.index == 0:
        try:
            checkpoints.save(url, tree, storage_options=storage_options)
        except Exception as error:
            failure = error
    report = publish(None if failure is None else f"{type(failure).__name__}: {failure}", timeout=timeout)
    if report is not None:
        raise failure or DistributedError(f"process 0 could not write the checkpoint ({report}).")


def _message(value: Any) -> str:
    message = json.dumps({"value": _encoded(value)})
    if len(message) > _LARGEST:
        raise TracerValueError(f"publish takes up to {_LARGEST:,} bytes, but this value needs {len(message):,}.")
    return message


def _encoded(value: Any) -> Any:
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind in (list, tuple, dict):
        return [kind.__name__, *map(_encoded, value.items() if kind is dict else value)]
    if kind is complex:
        return ["complex", value.real, value.imag]
    if kind is bytes:
        return ["bytes", base64.b64encode(value).decode()]
    if (kind is np.ndarray or isinstance(value, np.generic) or is_device_array(value)) and value.dtype.kind in "fciub":
        array = np.asarray(value)
        tag = "scalar" if isinstance(value, np.generic) else "array"
        return [tag, *map(_encoded, (array.tobytes(), array.dtype.str, array.shape))]
    raise TracerTypeError(f"publish cannot send a {kind.__name__}.", "Use numbers, strings, arrays, lists and dicts.")


def _array(parts: list[Any]) -> Any:
    data, dtype, shape = parts
    return np.frombuffer(data, dtype).reshape(shape).copy()


_BUILDERS: dict[str, Any] = {
    "list": list,
    "tuple": tuple,
    "dict": dict,
    "complex": lambda parts: complex(*parts),
    "bytes": lambda parts: base64.b64decode(parts[0]),
    "array": _array,
    "scalar": lambda parts: _array(parts)[()],
}


def _decoded(item: Any) -> Any:
    return _BUILDERS[item[0]](list(map(_decoded, item[1:]))) if isinstance(item, list) else item
