"""Errors and warnings that depend on values, raised without taking those values out of the trace."""

from __future__ import annotations

import warnings

import numpy as np

from tracer.op import Checked, primitive
from tracer.spec import Array

_KINDS: dict[str, type[Exception]] = {"ValueError": ValueError, "RankWarning": np.exceptions.RankWarning}


def _complain(wrong: Array, *, kind: str, message: str) -> tuple[()]:
    if np.any(wrong):
        complaint = _KINDS[kind](message)
        if not isinstance(complaint, Warning):
            raise complaint
        warnings.warn(complaint, stacklevel=2)
    return ()


complain_if = primitive(
    "complain_if",
    _complain,
    infer=lambda wrong, **_: (),
    batch=lambda op, _, wrong, **attrs: op(wrong, **attrs),
    xla=lambda wrong, **_: Checked((), wrong),
    multiple=True,
    raises=True,
)
