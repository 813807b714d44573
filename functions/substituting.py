"""`substitute`: another form for a function that cannot be edited."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from tracer.functions.boundary import checked_callable
from tracer.functions.state.substitutes import key_of, substitutes
from tracer.settings import config


def substitute(
    original: Callable[..., Any], replacement: Callable[..., Any]
) -> contextlib.AbstractContextManager[None]:
    """Have every transform call `replacement` where your code, or a package's, calls `original`.

    It takes effect at once, in all threads, and for good unless it is used as a `with` block. Traces that were made
    without it are not replayed. No module is patched, so plain calls still reach `original`, and so do those from
    within NumPy, SciPy and compiled code. The two should therefore give the same values.

    Parameters
    ----------
    original : callable
        A function, a class, a ufunc, a method of a class, or a method of one object.
    replacement : callable
        It takes the same arguments, and may call `original`.

    Examples
    --------
    >>> with substitute(np.cbrt, lambda x: x ** (1 / 3)):
    ...     slope = tracer.grad(lambda x: np.cbrt(x))(8.0)
    """
    key = key_of(checked_callable(original, "substitute"))
    pair, earlier = (original, checked_callable(replacement, "substitute")), substitutes.pairs.get(key)
    if not substitutes.are_used:
        substitutes.are_used = True
        config.invalidate()
    _put(key, pair)
    return _Block(key, earlier)


def _put(key: Any, pair: tuple[Any, Any] | None) -> None:
    others = {other: kept for other, kept in substitutes.pairs.items() if other != key}
    substitutes.pairs = others if pair is None else others | {key: pair}


class _Block(contextlib.AbstractContextManager[None]):
    def __init__(self, key: Any, earlier: tuple[Any, Any] | None) -> None:
        self._key, self._earlier = key, earlier

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        _put(self._key, self._earlier)
