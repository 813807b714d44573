"""How a replay makes the objects that leave the traced code: results, stored values, a host call's arguments."""

from __future__ import annotations

import collections
import copy
import datetime
import functools
import types
from typing import Any

import numpy as np
import optree

from tracer.functions.state import accesses
from tracer.functions.state.accesses import ATTRIBUTE, CELL, MISSING
from tracer.functions.state.atoms import is_atom
from tracer.functions.state.libraries import (
    compiled_base,
    container_type,
    is_fixed,
    is_own,
    package_of,
    slots_of,
)
from tracer.functions.state.memory import owner_of
from tracer.functions.state.reads import Reads
from tracer.handles.layouts import copy_in, layout_of
from tracer.handles.subclassed import Subclassed, assembled, is_subclassed
from tracer.handles.views import Window, root_of, steps_of
from tracer.interop.labelled import Labelled
from tracer.interop.surrogates import Surrogate
from tracer.spec import Array
from tracer.tensor import Tensor, current, peek
from tracer.values import trees


class Unbuildable(Exception):
    """The argument is an object that a replay cannot make."""


class Builder:
    """Writes the lines that make some objects, from outer ones and from `r`, the values that the graph gives."""

    def __init__(self, journal: Reads, recipes: dict[int, Any], outputs: list[Array] | None = None) -> None:
        self.journal, self.script, self._recipes = journal, journal.script, recipes
        self.outputs: list[Array] = [] if outputs is None else outputs
        self.arrays: list[tuple[str, Array]] = []
        self.mutables: list[tuple[str, Any]] = []
        """The containers, cells and namespaces that it makes."""
        self.lines: list[str] = []
        self._made: dict[int, tuple[str | None, Any]] = {}

    def expression(self, value: Any) -> str:
        if is_subclassed(value) and (place := self.journal.place_of(value)) is not None:
            return place.variable
        if (place := self.journal.places.get(id(value))) is not None and not isinstance(place.value, np.ndarray):
            if type(value) is not Tensor or place.segment == 0:
                return place.variable
        if type(value) is not tuple and (value is MISSING or is_atom(value) or is_fixed(value)):
            return self.script.bind(value)
        if id(value) in self._made:
            if (name := self._made[id(value)][0]) is None:
                raise Unbuildable(value)  # it holds itself
            return name
        self._made[id(value)] = None, value
        if type(value) is Tensor or (issubclass(type(value), np.ndarray) and not value.dtype.hasobject):
            name = self.script.variable()
            self.arrays.append((name, value))
        else:
            name = self._build(value)
        self._made[id(value)] = name, value
        return name

    def _let(self, expression: str) -> str:
        self.lines.append(f"{(name := self.script.variable())} = {expression}")
        return name

    def listed(self, values: Any) -> str:
        return "".join(f"{self.expression(value)}, " for value in values)

    def keyed(self, pairs: Any) -> str:
        return "{" + "".join(f"{self.expression(key)}: {self.expression(value)}, " for key, value in pairs) + "}"

    def _build(self, value: Any) -> str:
        script, kind, base = self.script, type(value), container_type(value)
        if kind is tuple:
            return script.bind(value) if is_atom(value) and id(value) not in self.journal.places else self._tuple(value)
        if (place := self.journal.places.get(id(value))) is not None:
            return place.variable
        if issubclass(kind, Surrogate):
            make, *given = value.recipe()
            return self._let(script.call(make, self.listed(given)))
        if (recipe := self._recipes.get(id(value))) is not None:
            _, function, args, kwargs = recipe
            made = self._let(f"{self.expression(function)}(*{self._tuple(args)}, **{self.keyed(kwargs.items())})")
        elif kind is list or kind is dict:
            made = self._let(f"[{self.listed(value)}]" if kind is list else self.keyed(value.items()))
        elif base is None and kind is not Labelled and not optree.tree_is_leaf(value, namespace=trees.NAMESPACE):
            node = optree.tree_flatten_one_level(value, namespace=trees.NAMESPACE)
            return self._let(script.call(node.unflatten_func, script.bind(node.metadata), self._tuple(node.children)))
        elif (parts := _constructor(value)) is not None:
            return self._let(script.call(parts[0], self.listed(parts[1:])))
        elif kind is types.FunctionType:
            return self._function(value)
        elif (is_own(value) and not hasattr(value, "__wrapped__")) or _is_time(value):
            return script.bind(value)
        elif base is not None or compiled_base(kind) in (object, types.SimpleNamespace):
            return self._instance(value, base)
        else:
            raise Unbuildable(value)
        self.mutables.append((made, value))
        return made

    def _tuple(self, parts: Any) -> str:
        return f"({self.listed(parts)})"

    def _begin(self, value: Any, expression: str) -> str:
        """Make an object before its parts, which may refer to it."""
        self._made[id(value)] = (name := self._let(expression)), value
        return name

    def _function(self, function: types.FunctionType) -> str:
        cells = [self._made.get(id(cell), (None,))[0] or self._empty_cell(cell) for cell in function.__closure__ or ()]
        fixed = map(self.script.bind, (function.__code__, function.__globals__, function.__name__))
        defaults, closure = self.expression(function.__defaults__), f"({''.join(f'{x}, ' for x in cells)})"
        name = self._begin(function, self.script.call(types.FunctionType, *fixed, defaults, closure))
        self.lines.append(f"{name}.__kwdefaults__ = {self.expression(function.__kwdefaults__)}")
        for variable, cell in zip(cells, function.__closure__ or (), strict=True):
            if id(cell) not in self.journal.places and all(cell is not other for _, other in self.mutables):
                self.mutables.append((variable, cell))
                if (content := CELL.get(cell, None)) is not MISSING:
                    self.lines.append(f"{variable}.cell_contents = {self.expression(content)}")
        return name

    def _empty_cell(self, cell: types.CellType) -> str:
        place = self.journal.places.get(id(cell))
        return self._begin(cell, self.script.call(types.CellType)) if place is None else place.variable

    def _instance(self, value: Any, base: Any) -> str:
        script, kind = self.script, type(value)
        new = compiled_base(kind).__new__
        if base in (tuple, frozenset):
            name = self._begin(value, script.call(new, script.bind(kind), self._tuple(accesses.members(value))))
        else:
            name = self._begin(value, script.call(new, script.bind(kind)))
            self.mutables.append((name, value))
        if base is collections.deque:
            self.lines.append(script.call(base.__init__, name, "()", script.bind(value.maxlen)))
        if base not in (None, tuple, frozenset):
            self.lines.append(script.call(accesses.refill, name, f"[{self.listed(accesses.contents(value))}]"))
        if (namespace := accesses.STORED.get(value, "__dict__")) is not MISSING:
            self.lines.append(f"{(variable := self._let(f'vars({name})'))}.update({self.keyed(namespace.items())})")
            self.mutables.append((variable, namespace))
        for slot in (*slots_of(value), *["default_factory"] * isinstance(value, collections.defaultdict)):
            if (part := accesses.STORED.get(value, slot)) is not MISSING:
                self.lines.append(script.call(ATTRIBUTE.put, name, script.bind(slot), self.expression(part)))
        return name

    def output(self, value: Array) -> str:
        """A value of the graph's, as the kind of array or scalar that it is in NumPy."""
        beneath = current(value)
        while type(beneath) is Tensor and beneath._context.level > self.journal.context.level:
            beneath = current(beneath._data)  # no derivative goes with it
        self.outputs.append(beneath)
        given = f"r[{len(self.outputs) - 1}]"
        return self.script.call(_as_array, given) if not value.shape and type(peek(value)) is np.ndarray else given

    def constant(self, array: Array) -> str:
        """An array that is no input or result of the graph."""
        place = self.journal.places.get(id(array))
        return place.variable if place is not None else f"{self.script.bind(array.copy('K'))}.copy('K')"

    def copied_arrays(self, private: bool) -> list[str]:
        """The lines that give each array its value, with no regard to which share memory."""
        lines = []
        for name, array in self.arrays:
            array = self.journal.memory.live_array(array)
            given = self.output(array) if type(array) is Tensor else self.constant(array)
            lines.append(f"{name} = {self.script.call(np.copy, given) if private and is_array(array) else given}")
        return lines

    def aliased_arrays(self, keeps_layouts: bool) -> tuple[list[str], bool]:
        """The lines that make the arrays so that they share memory just as they do now, and whether any is a view."""
        arrays = [(name, self.journal.memory.live_array(x)) for name, x in self.arrays]
        sharers = collections.Counter(id(root_of(x)) for _, x in arrays if type(x) is Tensor)
        lines: list[str] = []
        roots: dict[int, str] = {}
        has_views = False

        def made(x: Array) -> str:
            nonlocal has_views
            if (place := self.journal.places.get(id(self.journal.original(x)))) is not None:
                return place.variable
            if type(x) is not Tensor or (self.journal.memory.is_outer(x) and x._view is None):
                x = self.journal.original(x)
                if (outer := self._outer_array_under(x)) is None:
                    return self.output(x) if type(x) is np.ndarray and x.dtype.kind in "fciub" else self.constant(x)
                has_views = True
                return self.script.call(Window(outer.value, x).read, outer.variable)
            root, is_shared = root_of(x), sharers[id(root_of(x))] > 1
            if x._view is not None and (
                is_shared or self.journal.memory.is_outer(x) or id(root) in self.journal.places
            ):
                has_views, expression = True, made(x._view.root)
                for step in steps_of(x._view):
                    expression = self._step(step, expression)
                return expression
            if id(x) not in roots:
                given, example = self.output(x), peek(x)
                if type(example) is np.ndarray and example.ndim > 1 and (is_shared or keeps_layouts):
                    given = self.script.call(_laid_out, given, self.script.bind(layout_of(example)))
                    self.journal.context.on_layout_use()
                lines.append(f"{roots.setdefault(id(x), self.script.variable())} = {given}")
            return roots[id(x)]

        for name, array in arrays:
            expression = made(array)
            lines.append(f"{name} = {expression}")
        return lines, has_views

    def _step(self, step: Any, base: str) -> str:
        if arrays := getattr(step, "arrays", ()):  # a traced index
            return self.script.call(_read_at, self.script.bind(step), base, *map(self.output, arrays))
        for context in getattr(step, "contexts", ()):
            context.on_layout_use()
        return self.script.call(step.read, base)

    def _outer_array_under(self, view: Array) -> Any:
        owner = owner_of(view)
        for place in self.journal.places.values() if view.base is not None else ():
            if issubclass(type(outer := place.value), np.ndarray) and owner_of(outer) is owner:
                (low, high), (start, end) = map(np.lib.array_utils.byte_bounds, (outer, view))
                if low <= start and end <= high and type(view) is np.ndarray:
                    return place
        return None


def is_array(value: Any) -> bool:
    return isinstance(peek(value), np.ndarray)


def _read_at(step: Any, base: Array, *arrays: Array) -> Array:
    step = copy.copy(step)
    step.arrays = arrays
    return step.read(base)


def _as_array(value: Array) -> Array:
    return np.asarray(value) if issubclass(type(value), np.generic) else value


def _laid_out(array: Array, layout: Any) -> Array:
    return copy_in(layout, array) if type(array) is np.ndarray and layout_of(array) != layout else array


def _is_time(value: Any) -> bool:
    """Whether it is a date or a duration that cannot be changed, as one of the user's own class might be."""
    is_librarys = package_of(type(value).__module__) in ("datetime", "pandas")
    return is_librarys and isinstance(value, datetime.date | datetime.timedelta)


def _constructor(value: Any) -> tuple[Any, ...] | None:
    """For a small immutable object, a function and the arguments from which it makes one like it."""
    kind = type(value)
    if kind is types.MethodType:
        return kind, value.__func__, value.__self__
    if issubclass(kind, types.BuiltinMethodType) or kind is types.MethodWrapperType:
        return getattr, value.__self__, value.__name__
    if kind is functools.partial:
        return (lambda function, args, named: kind(function, *args, **named)), value.func, value.args, value.keywords
    if kind is slice:
        return kind, value.start, value.stop, value.step
    if kind is Subclassed:
        return assembled, value._kind_, value._bare_, dict(vars(value))
    if kind is Labelled:
        return type(value._labels).around, value._labels, value.values
    if issubclass(kind, str) and kind.__module__.startswith("tracer."):
        return str, str.__str__(value)
    if issubclass(kind, int | float | complex | str) and not getattr(value, "__dict__", None):
        return compiled_base(kind).__new__, kind, *compiled_base(kind).__getnewargs__(value)
    if kind is np.ndarray:
        return _objects, value.shape, value.ravel().tolist()
    if issubclass(kind, BaseException) and not vars(value):
        return kind.__new__, kind, *value.args
    return None


def _objects(shape: tuple[int, ...], items: list[Any]) -> Array:
    return np.fromiter(items, object, len(items)).reshape(shape)
