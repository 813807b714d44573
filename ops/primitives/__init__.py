"""Every op: its kernel, shape rule, batching rule and lowering, and the thin helpers that apply it."""

from collections.abc import Callable
from typing import Any

from tracer.engines.xla.lowering import LOWERINGS
from tracer.op import Op, built_in


def primitive(name: str, kernel: Callable[..., Any], *, xla: Callable[..., Any] | None = None, **fields: Any) -> Op:
    """Make a built-in op, and enter its lowering in the engine's table."""
    op = built_in(name, kernel, **fields)
    if xla is not None:
        LOWERINGS[op] = xla
    return op
