"""Library objects that share memory with one of the function's arrays, as a `BSpline` does with its coefficients.

A traced value that is written into such an array never reaches that memory, so the object would go on with the old one.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tracer.errors import TracerError
from tracer.functions.state.libraries import is_librarys_class, is_own
from tracer.functions.state.reach import referents
from tracer.handles.plain import arrays_in
from tracer.tensor import Tensor, is_plain, is_traced


class Keepers:
    def __init__(self) -> None:
        self._kept: dict[int, tuple[Any, list[Tensor]]] = {}

    def note(self, made: Any, args: Iterable[Any]) -> None:
        """Learn what a library's call has made from these arguments."""
        if not is_librarys_class(type(made)) or is_own(made) or isinstance(made, np.ndarray | np.generic):
            return
        if given := [x for x in arrays_in(list(args)) if type(x) is Tensor and is_plain(x)]:
            held = [x for x in (referents([made], lambda _: False, 200) or {}).values() if type(x) is np.ndarray]
            if shared := [x for x in given if any(np.may_share_memory(x._data, array) for array in held)]:
                self._kept[id(made)] = made, shared

    def before_use(self, value: Any) -> None:
        if id(value) in self._kept and any(map(is_traced, self._kept[id(value)][1])):
            raise TracerError(
                f"this `{type(value).__name__}` shares an array into which a traced value has since been written.",
                "Make it after the write, or give it a copy.",
            )
