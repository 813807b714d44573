"""The built-ins that ask what an object is or holds, and those that reach into the caller's frame."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tracer.functions.routing.attributes import attribute, set_attribute
from tracer.functions.routing.calls import question
from tracer.functions.routing.routing import ROUTES, read
from tracer.functions.routing.taint import is_tainted
from tracer.functions.state.accesses import ANSWER, MISSING
from tracer.functions.state.journal import Journal
from tracer.functions.state.scope import scopes
from tracer.handles.subclassed import class_of
from tracer.interop.labelled import Labelled, shell_of
from tracer.tensor import Tensor
from tracer.values.sizes import Size
from tracer.values.text import Text, parsed_back


def apparent_type(value: Any) -> type:
    """The type that `value` would have if nothing were traced."""
    kind = class_of(value)
    return attribute(value, "__class__") if kind is Tensor else int if kind is Size else str if kind is Text else kind


_SIMPLER: dict[str, tuple[type, ...]] = {"b": (bool,), "i": (int,), "f": (int, float), "c": (int, float, complex)}


def _asked_of_type(value: Tensor, question: Callable[[type], Any]) -> None:
    """A rolled loop gives a number one type for all trips, which must not change the answer."""
    if (watcher := scopes.get().watcher) is not None and not value.shape:
        simpler = _SIMPLER.get(value.dtype.kind, ())
        if len({question(kind) for kind in (apparent_type(value), *simpler)}) > 1:
            watcher.before_asking_type(value)


class _IsInstance(NamedTuple):
    kinds: Any

    def __call__(self, value: Any) -> bool:
        return isinstance(value, self.kinds)


def _decides_for_itself(kinds: Any) -> bool:
    """Whether the type of an object may not settle if it is an instance, as for a protocol."""
    return any(map(_decides_for_itself, kinds)) if type(kinds) is tuple else type(kinds) not in (type, types.UnionType)


def _isinstance(value: Any, kinds: Any, /) -> bool:
    if type(value) is Labelled:
        return isinstance(shell_of(value), kinds)
    if type(value) is not Tensor:
        answer, scope = isinstance(1 if type(value) is Size else value, kinds), scopes.get()
        if scope.records and _decides_for_itself(kinds) and scope.is_outer(value) and not scope.has_stores(value):
            scope.read(value, ANSWER, _IsInstance(kinds), answer)
        return answer
    if value.shape and isinstance(value, kinds):
        return True  # `issubclass` refuses a protocol with attributes
    _asked_of_type(value, lambda kind: issubclass(kind, kinds))
    if value.weak and value.dtype == float and issubclass(float, kinds) == issubclass(np.float64, kinds):
        return issubclass(float, kinds)
    # Every tensor can be iterated over as far as `collections.abc` can tell, but a scalar cannot.
    return issubclass(apparent_type(value), kinds) or (issubclass(Tensor, kinds) and not issubclass(np.ndarray, kinds))


def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and type(args[0]) is Tensor:
        _asked_of_type(args[0], lambda kind: kind)
    if len(args) == 1 and type(args[0]) is Labelled:
        return type(shell_of(args[0]))
    return apparent_type(args[0]) if len(args) == 1 else type(*args, **kwargs)


def _getattr(owner: Any, name: str, default: Any = MISSING, /) -> Any:
    if default is not MISSING and type(owner) is Tensor and not hasattr(apparent_type(owner), name):
        return default
    try:
        return attribute(owner, name.inspected() if type(name) is Text else name)
    except AttributeError:
        if default is MISSING:
            raise
        return default


def _hasattr(owner: Any, name: str, /) -> bool:
    if type(owner) is Tensor:
        _asked_of_type(owner, lambda kind: hasattr(kind, name))
        return hasattr(apparent_type(owner), name)
    return _getattr(owner, name, absent := object()) is not absent


def _vars(*owner: Any) -> Any:
    if not owner:
        return dict(sys._getframe(1).f_locals)
    return read(owner[0], "__dict__") if hasattr(owner[0], "__dict__") else vars(*owner)


def _globals() -> dict[str, Any]:
    scopes.get().anchor(namespace := sys._getframe(1).f_globals, "globals()")
    return namespace


def _id(value: Any, /) -> int:
    if (watcher := scopes.get().watcher) is not None:
        watcher.before_identifying(value)
    return scopes.get().identity(value)


def _running(native: Callable[..., Any]) -> Callable[..., Any]:
    """`eval` or `exec`."""

    def run(source: Any, *namespaces: Any, **named: Any) -> Any:
        scope, frame = scopes.get(), sys._getframe(1)
        if is_tainted(scope, source):
            raise parsed_back()
        scope.hinder(f"it calls `{native.__name__}`")
        if isinstance(scope, Journal):
            scope.ran_unseen_code = True
        return native(source, *(namespaces or (() if named else (frame.f_globals, frame.f_locals))), **named)

    return run


_ROUTES: dict[Any, Any] = {
    **{x: _running(x) for x in (eval, exec)},
    dir: question(dir),
    isinstance: _isinstance,
    type: _type,
    getattr: _getattr,
    hasattr: _hasattr,
    setattr: set_attribute,
    delattr: set_attribute,
    vars: _vars,
    globals: _globals,
    id: _id,
}
ROUTES.update(_ROUTES)
