"""Subscripts, iteration, and the methods of Python's own containers, with each read and store reported."""

from __future__ import annotations

import collections
import functools
import itertools
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tracer.functions.loops.capture import Capture, open_capture
from tracer.functions.loops.lists import append_to, element_of, length_of, put_element
from tracer.functions.loops.messages import Unwritten, append_text
from tracer.functions.loops.ranges import is_integer
from tracer.functions.routing.attributes import attribute
from tracer.functions.routing.calls import Callee
from tracer.functions.routing.routing import as_integer, call_back, read, route, special
from tracer.functions.routing.taint import is_tainted
from tracer.functions.state.accesses import CONTAINS, ELEMENT, HAS_ANY, ITEM, MISSING
from tracer.functions.state.atoms import is_atom
from tracer.functions.state.handing import Lending, guard_whole
from tracer.functions.state.hosts import Handover, Kind
from tracer.functions.state.libraries import class_attribute, container_type, is_librarys_class, is_own, package_of
from tracer.functions.state.scope import IDLE, scopes
from tracer.handles.plain import call_on_values
from tracer.handles.subclassed import SUBCLASS_HOOKS, any_subclassed
from tracer.interop import overrides
from tracer.ops.tensor.subscripts import getitem
from tracer.tensor import Tensor, peek, reveal
from tracer.values.sizes import Size
from tracer.values.text import Text

_WITH_PURE_OPERATORS = frozenset(
    "builtins numpy scipy pandas os fractions decimal datetime pathlib weakref typing types enum re tracer".split()
)
_LONGEST_TAIL = 256
_MUTATORS = frozenset(
    """
    append appendleft extend extendleft insert pop popleft popitem remove discard add clear sort reverse rotate
    update setdefault move_to_end difference_update intersection_update symmetric_difference_update
    __init__ __setitem__ __delitem__ __iadd__ __imul__ __ior__ __iand__ __isub__ __ixor__
    """.split()
)
_COMPARING = frozenset("index count remove sort __contains__ __eq__ __ne__ __lt__ __le__ __gt__ __ge__".split())
_STORING = frozenset("append appendleft insert add discard pop remove index count __contains__ __setitem__".split())


def operation(native: Callable[..., Any], *operands: Any, changes: bool = False, run: Any = None) -> Any:
    """An operator on objects of which no code is followed."""
    is_pure = not changes and all(
        package_of(type(x).__module__) in _WITH_PURE_OPERATORS or not is_librarys_class(type(x)) for x in operands
    )
    takes_tensors = not any(type(x) is Text or (is_atom(x) and not hasattr(x, "conjugate")) for x in operands)
    callee = Callee(native, run or native, Kind.PURE if is_pure else Kind.UNKNOWN, is_pure and takes_tensors)
    return callee(*operands)


def inspected(value: Any, *others: Any) -> Any:
    """`value`, for Python itself to look into in any way. The others are what it is compared with."""
    scope = scopes.get()
    scope.tells_floats_apart |= type(value) is Tensor and value.weak and value.dtype == float
    if scope.records or scope.memory.written:
        lending = Lending(scope)
        value = lending.lend(value)
        for other in others:
            if type(other) is Tensor:
                scope.pin(other)
        if lending.objects or lending.texts:
            reach = guard_whole(scope, [(x, "an object") for x in (*lending.objects, *lending.texts)])
            if reach.suspect is not None:
                scope.hinder(f"Python looks into an object that leads to {reach.suspect[0]}")
    return value


# Subscripts


def item(owner: Any, key: Any) -> Any:
    kind = type(owner)
    if kind is np.ndarray or kind is np.memmap:
        kind = type(owner := scopes.get().memory.live_array(owner))
    if kind is Tensor:
        return owner[key if type(key) is int else _as_index(key)]
    if kind is np.ndarray or kind is np.memmap:
        return owner[key] if type(key) is int else _of_array(owner, _as_index(key))
    if custom := special(owner, "__getitem__"):
        return custom(key)
    if container_type(owner) is not None:
        return _of_container(owner, key)
    if (override := overrides.override_for(owner) if _is_index_trick(owner) else None) is not None:
        key = _as_index(key)
        return override.form(key) if overrides.any_traced([(key,)]) else _of_array(owner, key)
    is_inert = kind is range or kind is type or is_own(owner) or (kind is np.void and not owner.dtype.hasobject)
    return owner[key] if is_inert else operation(operator.getitem, owner, key)


def _is_index_trick(owner: Any) -> bool:
    return owner is np.r_ or owner is np.c_ or owner is np.mgrid or owner is np.ogrid


def _as_index(key: Any) -> Any:
    return key if type(key) is slice else _as_values(as_integer(key))


def _as_values(value: Any) -> Any:
    scope = scopes.get()
    value = SUBCLASS_HOOKS["bared"](value) if any_subclassed([value]) else value
    return inspected(value) if scope.records or scope.memory.written else value


def _of_array(array: Any, index: Any) -> Any:
    if overrides.any_traced([index]) and type(array) is np.ndarray and array.dtype.kind in "fciub":
        return getitem(array, index)
    return call_on_values(operator.getitem, (array, index), {}, "an array of objects")


def _before_finding(value: Any) -> None:
    """Python finds an object in a container by its identity first."""
    if (watcher := scopes.get().watcher) is not None and watcher.aliases.is_frozen(value):
        watcher.before_identifying(value)


def _as_key(key: Any) -> Any:
    if type(key) is tuple:
        return tuple(map(_as_key, key))
    if type(key) is Text:
        return key.inspected()
    if type(key) is Size:
        return operator.index(key)
    _before_finding(key)
    return reveal(key, "a dict, a set or a cache") if type(key) is Tensor and not key.shape else key


def _of_container(owner: Any, key: Any) -> Any:
    scope, base = scopes.get(), container_type(owner)
    if issubclass(base, dict):
        if (value := _get(owner, key := _as_key(key), MISSING)) is not MISSING:
            return value
        if missing := special(owner, "__missing__"):
            return missing(key)
        if isinstance(owner, collections.defaultdict) and owner.default_factory is not None:
            return _setdefault(owner, key, route(read(owner, "default_factory"))())
        raise KeyError(key)
    if (capture := open_capture()) is not None and base in (list, tuple) and _needs_arrays(capture, owner, key):
        return element_of(capture, owner, key)
    if base is list and (count := _tail_length(key)) and scope.is_outer(owner) and scope.length(owner) >= count:
        return [_of_container(owner, position) for position in range(-count, 0)]  # so that a history may grow
    if type(key) is slice or not hasattr(key, "__index__") or base in (set, frozenset):
        return base.__getitem__(scope.contents(owner), key)
    if base is collections.deque and scope.has_changed(owner):
        scope.rearrange(owner)
    value = scope.read(owner, ELEMENT, key := operator.index(as_integer(key)), ELEMENT.get(owner, key))
    return base.__getitem__(owner, key) if value is MISSING else value


def _needs_arrays(capture: Capture, sequence: Any, key: Any) -> bool:
    """Whether a rolled loop must hold a list as arrays, in order to subscript it."""
    return is_integer(key) and (id(sequence) in capture.lists or (type(key) is Tensor and peek(key) is None))


def append(owner: Any, value: Any, /) -> None:
    if (capture := open_capture()) is None or owner not in capture.open[-1].around:
        scopes.get().append(owner, value)
    elif type(value) in (str, Unwritten):
        append_text(capture, owner, value)
    else:
        append_to(capture, owner, value)


def container_length(owner: Any, /) -> Any:
    if (capture := open_capture()) is not None and id(owner) in capture.lists:
        return length_of(capture, owner)
    return scopes.get().length(owner)


def _tail_length(key: Any) -> int:
    """`n` for `[-n:]`, if that is short."""
    is_tail = type(key) is slice and type(key.start) is int and key.stop is None and key.step is None
    return -key.start if is_tail and -_LONGEST_TAIL <= key.start < 0 else 0


def set_item(owner: Any, key: Any, value: Any = MISSING) -> None:
    """`owner[key] = value`, or with no value `del owner[key]`."""
    owner, given = scopes.get().memory.live_array(owner), () if value is MISSING else (value,)
    name, kind = "__setitem__" if given else "__delitem__", type(owner)
    if given and (kind is Tensor or (kind in (np.ndarray, np.memmap) and owner.dtype != object)):
        key = key if type(key) is int else _as_index(key)
        overrides.write(owner, key, value if type(value) in (Tensor, float) else _as_values(value))
    elif custom := special(owner, name):
        custom(key, *given)
    elif hasattr(container_type(owner), name):
        container_method(owner, name)(key, *given)
    elif issubclass(kind, np.ndarray | Tensor) or is_own(owner) or container_type(owner) is not None:
        if (watcher := scopes.get().watcher) is not None:
            watcher.before_real_use([owner])
        getattr(operator, name)(owner, key, *given)
    else:
        operation(getattr(operator, name), owner, key, *given, changes=True)


# The methods of containers


def container_method(owner: Any, name: str) -> Callable[..., Any]:
    """The routed form of a method of the built-in container that `owner` is."""
    base = container_type(owner)
    exact = _EXACT.get((dict if issubclass(base, dict) else base, name))
    return functools.partial(exact, owner) if exact else functools.partial(_any_method, owner, name)


def _any_method(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    scope, base = scopes.get(), container_type(owner)
    if name == "__init__" and isinstance(owner, collections.defaultdict):
        base = collections.defaultdict
    method = getattr(base, name)
    if name in _MUTATORS and scope.is_untouched(owner) and not Handover(scope, None, args, kwargs).has_derivative:
        return Callee(method, method)(owner, *args, **kwargs)  # a replay can do the same without knowing what it holds
    if name not in _STORING:
        args = tuple(scope.contents(x) if container_type(x) else iterated(x) for x in args)
    for value in args if name in _COMPARING or base is set else ():
        _before_finding(value)
    if name in _COMPARING and not kwargs.get("key"):
        inspected((owner, args))
    if name in _MUTATORS:
        scope.rearrange(owner)
        try:
            return method(owner, *args, **kwargs) if name != "sort" else call_back(method, owner, *args, **kwargs)
        finally:
            scope.rearranged(owner)
    return method(scope.contents(owner), *args, **kwargs)


def _get(owner: Any, key: Any, default: Any = None, /) -> Any:
    value = scopes.get().read(owner, ITEM, key := _as_key(key), ITEM.get(owner, key))
    return default if value is MISSING else value


def _put(owner: Any, key: Any, value: Any = MISSING, /) -> None:
    if value is MISSING and _get(owner, key, MISSING) is MISSING:
        raise KeyError(key)
    is_count = type(key) is Tensor and not key.shape and key.dtype.kind in "iu" and value is not MISSING
    if not (is_count and scopes.get().store_at_traced_key(owner, key, value)):
        scopes.get().store(owner, ITEM, _as_key(key), value)


def _setdefault(owner: Any, key: Any, default: Any = None, /) -> Any:
    if (value := _get(owner, key, MISSING)) is MISSING:
        _put(owner, key, value := default)
    return value


def _pop(owner: Any, key: Any, default: Any = MISSING, /) -> Any:
    if (value := _get(owner, key, MISSING)) is MISSING and default is not MISSING:
        return default
    _put(owner, key)
    return value


def _update(owner: Any, other: Any = (), /, **named: Any) -> Any:
    for key, value in as_dict(other, **named).items():
        _put(owner, key, value)


def _put_element(owner: Any, key: Any, value: Any, /) -> None:
    if (capture := open_capture()) is not None and _needs_arrays(capture, owner, key):
        put_element(capture, owner, key, value)
    elif type(key) is slice or not hasattr(key, "__index__") or scopes.get().is_growing(owner):
        _any_method(owner, "__setitem__", key, list(iterated(value)) if type(key) is slice else value)
    else:
        scopes.get().store(owner, ELEMENT, operator.index(as_integer(key)), value)


def _extend(owner: Any, items: Any, /) -> Any:
    for value in list(iterated(items)):
        append(owner, value)


def _has(owner: Any, key: Any, /) -> Any:
    scope = scopes.get()
    if isinstance(owner, dict) and scope.has_stored(owner, ITEM, key := _as_key(key)):
        return CONTAINS.get(owner, key)
    if scope.has_changed(owner) and not isinstance(owner, dict):
        return CONTAINS.get(scope.contents(owner), key)
    return scope.read(owner, CONTAINS, key := _as_key(key), CONTAINS.get(owner, key))


def has_any(owner: Any) -> bool:
    scope = scopes.get()
    if scope.watcher is not None and id(owner) in scope.watcher.lists:
        return bool(container_length(owner))
    if scope.has_changed(owner):
        return bool(scope.is_growing(owner) or scope.length(owner))
    return scope.read(owner, HAS_ANY, None, HAS_ANY.get(owner, None))  # type: ignore[no-any-return]


_SEQUENCES = (list, collections.deque)
_EXACT: dict[tuple[type, str], Callable[..., Any]] = {
    **{(dict, name): method for name, method in {"get": _get, "setdefault": _setdefault, "pop": _pop}.items()},
    **{(dict, name): _put for name in ("__setitem__", "__delitem__")},
    (dict, "update"): _update,
    (dict, "__ior__"): lambda owner, other: _update(owner, other) or owner,
    (list, "__setitem__"): _put_element,
    **{(base, "append"): append for base in _SEQUENCES},
    **{(base, "extend"): _extend for base in _SEQUENCES},
    **{(base, "__iadd__"): lambda owner, items: _extend(owner, items) or owner for base in _SEQUENCES},
    **{(base, "__getitem__"): _of_container for base in (*_SEQUENCES, tuple, dict)},
    **{(base, "__contains__"): _has for base in (dict, set, frozenset)},
    **{(base, "__len__"): container_length for base in (*_SEQUENCES, tuple, dict, set)},
}


# Iteration


def iterated(value: Any) -> Any:
    """What to iterate over in place of `value`."""
    kind, scope = type(value), scopes.get()
    if kind is range or kind is Tensor:
        return value
    if kind is np.ndarray:
        return _Elements(value) if value.ndim and scope is not IDLE else value
    if custom := special(value, "__iter__"):
        return _stepped(custom())
    if container_type(value) is not None:
        return scope.contents(value)
    if class_attribute(kind.__mro__, "__iter__") is None:
        return _Sequence(custom) if (custom := special(value, "__getitem__")) else value
    if kind is Text:
        return value.inspected()
    if isinstance(value, Iterator):
        return _stepped(value)
    is_librarys = scope.is_outer(value) and not (is_atom(value) or is_own(value) or issubclass(kind, np.ndarray))
    return _stepped(Callee(iter, iter)(value)) if is_librarys else value


def _stepped(iterator: Any) -> Any:
    scope = scopes.get()
    if special(iterator, "__next__") or scope.is_outer(iterator) or (scope.has_text and is_tainted(scope, iterator)):
        return map(advance, itertools.repeat(iterator))
    return iterator


def advance(iterator: Any, /, *default: Any) -> Any:
    """`next`."""
    scope = scopes.get()
    if (custom := special(iterator, "__next__")) is None:
        is_seen = not scope.is_outer(iterator) and not (scope.has_text and is_tainted(scope, iterator))
        return next(iterator, *default) if is_seen else Callee(next, next)(iterator, *default)
    try:
        return custom()
    except StopIteration:
        if not default:
            raise
        return default[0]


class _Elements:
    """Those of a real array, which may be written into while the loop runs."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def __iter__(self) -> Iterator[Any]:
        return map(item, itertools.repeat(self.array), range(len(self.array)))

    def __reversed__(self) -> Iterator[Any]:
        return map(item, itertools.repeat(self.array), range(len(self.array))[::-1])


class _Sequence:
    """Python iterates over this by counting up until an IndexError."""

    def __init__(self, item: Callable[[int], Any]) -> None:
        self.item = item

    def __getitem__(self, position: int) -> Any:
        return self.item(position)


def unpacked(value: Any, shape: tuple[Any, ...]) -> Any:
    """What to assign in place of `value` to a target of this shape: see `syntax.shape_of`."""
    value = value if type(value) is tuple and not scopes.get().records else iterated(value)
    if tuple not in map(type, shape) or not hasattr(value, "__iter__"):
        return value
    parts = list(value)
    star = shape.index(...) if ... in shape else len(shape)
    for position, inner in enumerate(shape):
        position = position if position < star else position - len(shape)
        if type(inner) is tuple and -len(parts) <= position < len(parts):
            parts[position] = unpacked(parts[position], inner)
    return parts


def each_unpacked(values: Any, shape: tuple[Any, ...]) -> Any:
    return map(unpacked, iterated(values), iter(lambda: shape, None))


def mapping(value: Any) -> Any:
    """What to put after `**` in place of `value`."""
    if isinstance(value, dict) or not hasattr(value, "keys"):
        return scopes.get().contents(value) if isinstance(value, dict) else value
    return {key: item(value, key) for key in iterated(route(attribute(value, "keys"))())}


def as_dict(other: Any = (), /, **named: Any) -> dict[Any, Any]:
    """`dict`."""
    is_pairs = not hasattr(other, "keys") and not isinstance(other, types.MappingProxyType)
    return dict(each_unpacked(other, (None, None)) if is_pairs else mapping(other), **named)
