"""Calls of library code: made on tensors, on real values, or again by each replay."""

from __future__ import annotations

import types
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracer.context import Attrs
from tracer.functions.loops.capture import open_capture, with_traced_lengths
from tracer.functions.loops.draws import drawn, is_pythons_draw
from tracer.functions.loops.messages import formatted, show
from tracer.functions.loops.obstacles import Unrollable
from tracer.functions.routing.taint import after_text, taint
from tracer.functions.state.atoms import is_atom
from tracer.functions.state.handing import Lending, guard_whole
from tracer.functions.state.hosts import Handover, Kind, call_on_host, made_again
from tracer.functions.state.journal import Journal
from tracer.functions.state.libraries import container_type, is_fixed, is_followed, is_librarys_class, module_of
from tracer.functions.state.log import Site
from tracer.functions.state.purity import has_form
from tracer.functions.state.scope import IDLE, Scope, scopes
from tracer.handles.subclassed import SUBCLASS_HOOKS, any_subclassed
from tracer.interop.naming import dotted_name
from tracer.tensor import Tensor, is_plain
from tracer.values.sizes import Size
from tracer.values.text import Text

_BARE = frozenset({Tensor, np.ndarray, float, int, bool, np.float64, str, type(None)})


@dataclass(slots=True)
class Callee:
    """A library's callable, and what is known of it. Calling this does the right thing in any transform."""

    function: Any
    run: Callable[..., Any]
    """What to call, in place of `function`, on arguments that may be tensors."""
    kind: Kind = Kind.UNKNOWN
    takes_tensors: bool = False
    """Whether `run` traces it. If not, a pure call on traced values is a host call."""
    formats: bool = False
    """Whether it is pure and gives text. Like a `DISPLAY` call, it may be shown a value with a derivative."""
    is_question: bool = False
    """Whether it is pure, but its answer depends on the library's state."""
    knows_objects: bool = False
    """Whether `run` traces it on its library's objects too, which are then guarded whole."""
    follow: Callable[[], Any] | None = None
    """For Python code: what gives its routed form, in which a derivative may well get through."""
    callers_up: int = 0
    """How many of the user's frames to pass over in finding the call's line, as a warning's `stacklevel` asks."""
    prepare: Callable[[Any, tuple[Any, ...]], tuple[Any, ...]] | None = None
    """What converts the positional arguments, given the callable, if some are more than arrays and numbers."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        scope = scopes.get()
        if scope.memory.written:
            is_pure = self.kind in (Kind.PURE, Kind.DRAW)
            args, kwargs = scope.memory.live((args, kwargs)) if is_pure else scope.memory.live_arguments(args, kwargs)
        if kwargs or not _BARE.issuperset(map(type, args)):
            args = args if self.prepare is None else self.prepare(self.function, args)
            if any_subclassed((*args, *kwargs.values())) and not self._shows:
                if (result := SUBCLASS_HOOKS["call"](self.function, args, kwargs)) is not NotImplemented:
                    return result
        if self.takes_tensors and (not scope.records or (not kwargs and self._is_bare(scope, args))):
            result = self.run(*args, **kwargs)
        elif self._shows:
            result = self._show(scope, args, kwargs)
        elif isinstance(scope, Journal):
            result = self._record(scope, args, kwargs)
        else:
            result = self._unrecorded(scope, args, kwargs)
        if type(result) not in _BARE and scope is not IDLE:
            scope.keepers.note(result, (*args, *kwargs.values()))
        if scope.watcher is not None and type(result) in (Size, tuple):
            result = with_traced_lengths(result)
        if scope.remakes_constants and self._has_made_constant(args, kwargs, result):
            result = made_again(scope, self._site(), (self.function, args, kwargs), result)
        return after_text(scope, self.function, (*args, *kwargs.values()), result) if scope.has_text else result

    @property
    def _shows(self) -> bool:
        return self.formats or self.kind is Kind.DISPLAY

    def _has_made_constant(self, args: tuple[Any, ...], kwargs: Attrs, result: Any) -> bool:
        """Whether it has made a new array from numbers alone, as `np.linspace` does."""
        is_constant = type(result) is Tensor and is_plain(result) and result._view is None
        is_function = self.kind is Kind.PURE and is_fixed(self.function) and self.function is not np.empty
        return is_constant and is_function and is_atom((*args, *kwargs.values()))

    def _is_bare(self, scope: Scope, args: tuple[Any, ...]) -> bool:
        """Whether the call can read nothing but arrays and numbers."""
        holder = self._holder()
        return _BARE.issuperset(map(type, args)) and (type(holder) in _BARE or is_fixed(holder))

    def _holder(self) -> Any:
        """The object that is called, or whose method is."""
        if self.kind is Kind.PURE and type(self.function) is types.MethodType and has_form(self.function):
            return None
        return self.function if isinstance(self.function, type) else getattr(self.function, "__self__", self.function)

    def _site(self) -> Site:
        owner = getattr(self.function, "__self__", None)
        name = dotted_name(self.function).removeprefix("builtins.")
        if owner is not None and not hasattr(owner, "__spec__"):
            name = f"{type(owner).__name__}.{self.function.__name__}"
        return Site(name, self.callers_up)

    def _unrecorded(self, scope: Scope, args: tuple[Any, ...], kwargs: Attrs) -> Any:
        if scope is not IDLE and (self.follow is not None or scope.memory.written):
            given = Handover(scope, self.function, args, kwargs)
            if self.follow is not None and given.tensors and any(x._context.level for x in given.tensors):
                return self.follow()(*args, **kwargs)
            if given.regions:
                holder = self._holder() if self.follow is None else getattr(self.function, "__self__", None)
                guard_whole(scope, [((holder, args, kwargs), "an argument")])
        return self.run(*args, **kwargs)

    def _show(self, scope: Scope, args: tuple[Any, ...], kwargs: Attrs) -> Any:
        owner = getattr(self.function, "__self__", None)
        if self.formats and type(owner) is not Text and is_atom((*args, *kwargs.values())):
            return self.function(*args, **kwargs)
        if (capture := open_capture()) is not None:
            if self.formats:
                return formatted(self.function, args, kwargs)
            if self.function is warnings.warn or module_of(self.function).startswith("numpy.testing"):
                raise Unrollable(f"it calls `{self._site().name}`")
            return show(capture, self._site(), self.function, args, kwargs)
        site, given = self._site(), Handover(scope, self.function, args, kwargs)
        if scope is IDLE or not given.has_values():
            scope.hinder("it turns a value into text that has none here")
            return site.call(self.function, args, kwargs)
        scope.has_text |= given.shows_derivative
        if isinstance(scope, Journal):
            # The user's own `__str__` may do anything.
            kind = Kind.DISPLAY if any(map(is_followed, (given.reached or {}).values())) else self.kind
            result = call_on_host(scope, kind, site, given)
        else:
            with given.real() as real:
                result = site.call(real(self.function), real(args), real(kwargs))
        if given.shows_derivative:
            taint(scope, kwargs.get("file", owner))
        return Text(result, True) if type(result) is str and given.shows_derivative else result

    def _record(self, journal: Journal, args: tuple[Any, ...], kwargs: Attrs) -> Any:
        if (capture := open_capture()) is not None and (self.kind is Kind.DRAW or is_pythons_draw(self.function)):
            return drawn(capture, self.function, args, kwargs)
        lending, lent = Lending(journal), (args, kwargs)
        if self.kind is Kind.PURE and not self.is_question:
            lent = lending.lend(lent)
            lending.lend(self._holder())
            needs_values = (lending.has_librarys and not self.knows_objects) or (
                not self.takes_tensors and (lending.has_tensors or lending.texts)
            )
            if not needs_values and (not self._guard(journal, lending) or self.knows_objects):
                return self._run_once(journal, *lent)
        given = Handover(journal, self.function, args, kwargs)
        if given.has_values() and not given.has_derivative:
            return call_on_host(journal, self.kind, self._site(), given)
        if self.follow is not None:
            return self.follow()(*args, **kwargs)
        if self.kind is Kind.PURE and not self.is_question:
            self._guard(journal, lending)
            return self._run_once(journal, *lent)
        journal.before_effect(f"it calls `{self._site().name}`, which has no traced form")
        journal.hinder(f"it hands `{self._site().name}` a value that carries a derivative, or has none here")
        journal.ran_unseen_code = True
        return self._unrecorded(journal, args, kwargs)

    def _guard(self, journal: Journal, lending: Lending) -> bool:
        """Guard what a pure call reads. Returns whether it may run some of the user's code that is not pure."""
        for text in lending.texts:
            text.inspected()
        return guard_whole(journal, [(x, "an argument") for x in lending.objects]).suspect is not None

    def _run_once(self, journal: Journal, args: tuple[Any, ...], kwargs: Attrs) -> Any:
        result = self.run(*args, **kwargs)
        kind = type(result)
        is_object = kind not in (Tensor, np.ndarray) and not is_atom(result) and container_type(result) is None
        if is_object and is_librarys_class(kind) and not isinstance(result, Iterator) and not journal.is_outer(result):
            journal.recipes[id(result)] = result, self.function, args, kwargs
        return result


def question(function: Any) -> Callee:
    return Callee(function, function, Kind.PURE, is_question=True)
