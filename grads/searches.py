"""Noticing a result that was found by comparisons, as by bisection, and so lacks the slope that it has."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tracer.errors import Source, describe, user_source
from tracer.spec import Array
from tracer.tensor import peek

_LONG_RUN = 16  # comparisons
_CLOSING_IN = 2.0**-10  # by how much a search has at least narrowed its gap over such a run
_TURNS = 3


class Searches:
    """The gaps between the values that were compared, where either was being differentiated."""

    def __init__(self) -> None:
        self._gaps: list[tuple[Any, Any]] = []
        self._source: Source | None = None

    def note(self, args: Sequence[Array]) -> None:
        a, b = (x.flat[0] if type(x := peek(arg)) is np.ndarray and x.size else x for arg in args)
        if not (a is None or b is None or isinstance(a, np.ndarray) or isinstance(b, np.ndarray)):
            self._gaps.append((a, b))
            if len(self._gaps) == _LONG_RUN:
                self._source = user_source()

    def warn_if_any(self, is_flat: bool) -> None:
        """`is_flat` says that the result does not depend on the arguments in any other way."""
        if len(self._gaps) >= _LONG_RUN and (is_flat or self._close_in()):
            cause = "the result depends on its argument through a long run of comparisons, which have no derivative."
            remedy = "If they search for a root or a minimum, pass it to tracer.implicit."
            warnings.warn(describe(cause, self._source, remedy=remedy), RuntimeWarning, stacklevel=2)

    def _close_in(self) -> bool:
        """Whether some run approaches a tie from both sides. A search may also test for its end in between."""
        with np.errstate(all="ignore"):
            gaps = np.subtract(*np.array(self._gaps, complex).real.T)
        for stride in (1, 2, 3):
            for series in (gaps[start::stride] for start in range(stride) if len(gaps) >= stride * _LONG_RUN + start):
                runs = sliding_window_view(series, _LONG_RUN)[:: _LONG_RUN // 4]
                first, last = np.abs(runs[:, :4]).max(axis=1), np.abs(runs[:, -4:]).max(axis=1)
                turns = np.count_nonzero(np.diff(runs[:, 4:] > 0), axis=1)
                is_steady = np.abs(runs[:, 6:10]).max(axis=1) > 16 * last
                if np.any((last < _CLOSING_IN * first) & (last > 0) & is_steady & (turns >= _TURNS)):
                    return True
        return False
