"""What a body does to the arrays and the random generators outside it, which would happen just once."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.errors import TracerError
from tracer.functions.boundary import checked_callable, origin_of
from tracer.functions.calling.callbacks import route_body
from tracer.functions.state.accesses import Access
from tracer.functions.state.log import state_of
from tracer.functions.state.reach import Reach
from tracer.functions.state.scope import scopes
from tracer.handles.views import rebind, root_of
from tracer.tensor import Tensor, contexts_of, is_plain
from tracer.values import trees
from tracer.values.snapshots import same_bytes


class OuterState(Reach):
    """All that a function and its arguments can reach, as it is before the function runs."""

    def __init__(self, function: Any, *args: Any) -> None:
        super().__init__(whole=False)
        self.origin = origin_of(function)
        self._numbers: list[tuple[Any, Access, Any, str, Any]] = []
        self._starts = [(function, "the function"), (args, "an argument")]
        self.walk(self._starts)
        self._roots: dict[int, tuple[str, Tensor, Tensor]] = {}
        self._contents: list[tuple[str, Any, Any]] = []
        for label, value in self.found:
            if type(value := scopes.get().stand_in(value)) is Tensor:
                root: Any = root_of(value)
                self._roots[id(root)] = label, root, _snapshot(root)
                value = root._data if is_plain(root) else None
            if type(value) is np.ndarray and value.dtype.kind in "fciub":
                self._contents.append((label, value, value.copy()))
        self._generators = [x for _, x in self.found if isinstance(x, np.random.Generator | np.random.RandomState)]
        self._drawn = self._random_states()

    def read(self, owner: Any, access: Access, key: Any, label: str) -> Any:
        if isinstance(value := access.get(owner, key), np.ndarray | Tensor | float):
            self._numbers.append((owner, access, key, label, value))
        return value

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

    def stored_from(self, body: Any) -> list[Tensor]:
        """The tensors of a body's context that the function has left where it can reach them."""
        (reach := Reach(whole=False)).walk(self._starts)
        return [x for _, x in reach.found if type(x) is Tensor and next(contexts_of(x)) is body]

    def changed(self) -> list[str]:
        """The labels of the real arrays that were written into, and of the variables that held an array or a float
        and now hold another. Ints and containers may change, as they do in code that counts its traces."""
        written = [label for label, array, copy in self._contents if not same_bytes(array, copy)]
        return written + [label for owner, access, key, label, x in self._numbers if access.get(owner, key) is not x]

    def has_drawn(self) -> bool:
        return self._random_states() != self._drawn

    def _random_states(self) -> list[Any]:
        """Libraries draw from NumPy's global generator too."""
        shared = [sys.modules["numpy.random"].mtrand._rand] if "numpy.random" in sys.modules else []
        states = (state_of(generator) for generator in (*self._generators, *shared))
        return [[np.asarray(x).tobytes() if np.ndim(x) else x for x in trees.leaves(state)] for state in states]


def _snapshot(tensor: Tensor) -> Tensor:
    return Tensor(tensor._context, tensor._data, tensor._spec)


def as_body(function: Callable[..., Any], transform: str) -> Callable[..., Any]:
    """The routed form of a user's branch or loop body, which refuses to change an array or draw random numbers."""
    routed = route_body(checked_callable(function, transform))

    def body(*args: Any) -> Any:
        outer = OuterState(function)
        try:
            result = routed(*args)
        finally:
            written = [label for label, _, _ in outer.undo_traced_writes()]
        if written := written or outer.changed():
            raise TracerError(
                f"a function given to {transform} writes into `{written[0]}`, which is from outside it.",
                "It is traced once, however often it runs. Pass that value in, and return it with the result.",
                outer.origin,
            )
        if outer.has_drawn():
            raise TracerError(
                f"a function given to {transform} draws random numbers, but is traced once, however often it runs.",
                "Draw them all beforehand, and pass them in.",
                outer.origin,
            )
        return result

    return body
