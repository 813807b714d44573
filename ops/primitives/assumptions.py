"""`assume`: the guard for what a rolled loop, a solver or an expanded gradient could not prove as it was traced."""

from __future__ import annotations

import numpy as np

from tracer.errors import TracerError
from tracer.op import Checked
from tracer.ops.primitives import primitive
from tracer.passes.expansion import NO_MASKS, NeedsMasks
from tracer.spec import Array, Shaped


class AssumptionFailed(TracerError):
    """A rolled loop has met data for which it would not do what the Python does."""

    stands = False

    def __init__(self, reason: str) -> None:
        super().__init__(f"this graph does not hold for these arguments ({reason}).", "Call the function itself.")
        self.reason, self.args = reason, (reason,)


def _assume(holds: Array, *, reason: str) -> tuple[()]:
    if holds:
        return ()
    if reason == NO_MASKS:
        raise NeedsMasks
    raise AssumptionFailed(reason)


def _infer_assume(holds: Shaped, *, reason: str) -> tuple[()]:
    if holds.shape or holds.dtype != bool or type(reason) is not str:
        raise TypeError("an assumption takes one bool, and text for its reason")
    return ()


assume_op = primitive(
    "assume",
    _assume,
    infer=_infer_assume,
    batch=lambda op, _, holds, *, reason: op(np.all(holds), reason=reason),
    xla=lambda holds, *, reason: Checked((), ~holds),
    multiple=True,
    raises=True,
)
"""A guard that needs no value as it is traced, and may lie in a body. `reason` says what has happened if it fails."""
