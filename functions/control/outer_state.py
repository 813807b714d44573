"""What a body does to the arrays and the random generators outside it, which would happen just once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.errors import TracerError
from tracer.functions.boundary import checked_callable
from tracer.functions.routing.routing import route
from tracer.functions.state.effects import random_state
from tracer.functions.state.reach import Survey
from tracer.handles.views import rebind
from tracer.tensor import Tensor


class OuterState:
    """All that a function and its arguments can reach, as it is before the function runs."""

    def __init__(self, function: Any, *args: Any) -> None:
        survey = Survey(function, args, ["an argument"] * len(args), ())
        self.origin, self._read = survey.origin, functools.partial(survey.watch.read_all, args)
        self._places = [(place, value) for place, _, value, _ in self._read()]
        self._roots: dict[int, tuple[str, Tensor, Tensor]] = {}
        for place, value in self._places:
            if type(value) is Tensor:
                root: Any = value._view.root if value._view else value
                self._roots[id(root)] = place.label, root, _snapshot(root)

    @property
    def tensors(self) -> list[Tensor]:
        return [root for _, root, _ in self._roots.values()]

    def undo_traced_writes(self) -> list[tuple[str, Tensor, Tensor]]:
        """Give each tensor that was written to its old value. Returns its label, itself and its new value."""
        writes = []
        for label, root, before in self._roots.values():
            if root._spec is not before._spec:
                writes.append((label, root, _snapshot(root)))
                rebind(root, before)
        return writes

    def changed(self, *kinds: type) -> list[str]:
        """The labels of the objects of these types whose content has changed."""
        return [
            place.label
            for place, value in self._places
            if isinstance(value, kinds) and value is not place.expected and not place.same(value, place.expected)
        ]

    def reassigned(self) -> list[str]:
        """The labels of the variables that held an array or a float, and now hold another.
        Ints and containers may change, as they do in code that counts its traces."""
        numbers = {id(place): value for place, value in self._places if isinstance(value, np.ndarray | Tensor | float)}
        return [place.label for place, _, value, _ in self._read() if numbers.get(id(place), value) is not value]


def _snapshot(tensor: Tensor) -> Tensor:
    return Tensor(tensor._context, tensor._data, tensor._spec)


def as_body(function: Callable[..., Any], transform: str) -> Callable[..., Any]:
    """The routed form of a user's branch or loop body, which refuses to change an array or draw random numbers."""
    routed = route(checked_callable(function, transform))

    def body(*args: Any) -> Any:
        generators = np.random.Generator, np.random.RandomState
        outer, drawn = OuterState(function), random_state()
        try:
            result = routed(*args)
        finally:
            written = [label for label, _, _ in outer.undo_traced_writes()]
        if written := written or outer.changed(np.ndarray, Tensor) or outer.reassigned():
            raise TracerError(
                f"a function given to {transform} writes into `{written[0]}`, which is from outside it.",
                "It is traced once, however often it runs. Pass that value in, and return it with the result.",
                outer.origin,
            )
        if outer.changed(*generators) or drawn != random_state():
            raise TracerError(
                f"a function given to {transform} draws random numbers, but is traced once, however often it runs.",
                "Draw them all beforehand, and pass them in.",
                outer.origin,
            )
        return result

    return body
