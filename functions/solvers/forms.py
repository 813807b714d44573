"""The table of the solvers' traced forms, and how the user's call reaches one."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from tracer.context import Attrs
from tracer.functions.solvers.callbacks import Route
from tracer.functions.solvers.problems import Problem, Unsuited
from tracer.functions.state.atoms import is_atom
from tracer.functions.state.handing import guard_whole, with_stand_ins
from tracer.functions.state.hosts import Handover
from tracer.functions.state.scope import scopes
from tracer.tensor import contexts_of
from tracer.values.strictness import lenient

F = TypeVar("F", bound=Callable[..., Any])
FORMS: dict[str, Callable[..., Any]] = {}
"""By dotted name. Each takes a `Problem`, and then by keyword just the arguments that the user gave."""


def solver(*names: str) -> Callable[[F], F]:
    def register(form: F) -> F:
        FORMS.update(dict.fromkeys(names, form))
        return form

    return register


@lenient
def call_form(name: str, function: Any, usual: Callable[..., Any], route: Route, /, *args: Any, **kwargs: Any) -> Any:
    """`usual` makes the call where no derivative is at stake."""
    scope = scopes.get()
    # An iterator of bounds could be read only once.
    kwargs = {name: list(x) if isinstance(x, Iterator) else x for name, x in kwargs.items()}
    given = functools.cache(lambda: Handover(scope, None, args, kwargs))

    def carries_derivative() -> bool:
        contexts = (context for x in given().tensors for context in contexts_of(x))
        return given().reached is None or any(x.differentiates or not (x.keeps_values or not x.level) for x in contexts)

    try:
        named = _given_by_name(function, args, kwargs)
    except TypeError:
        return usual(*args, **kwargs)  # for SciPy's own error
    if not scope.records and not carries_derivative():
        return usual(*args, **kwargs)
    try:
        result = FORMS[name](Problem(name, route, carries_derivative), **named)
    except Unsuited:
        return usual(*args, **kwargs)
    for part in result if type(result) is tuple else [result]:
        if isinstance(part, dict):
            scope.touch(part, None, None, None)  # so that it ends up with plain values
    return result


def _given_by_name(function: Any, args: Sequence[Any], kwargs: Attrs) -> Attrs:
    bound = inspect.signature(function).bind(*args, **kwargs)
    named = dict(bound.arguments)
    for name, parameter in bound.signature.parameters.items():
        named |= named.pop(name, {}) if parameter.kind is parameter.VAR_KEYWORD else {}
    return {name: x if name in ("args", "kwargs") else _contents(x) for name, x in named.items()}


def _contents(value: Any) -> Any:
    """An argument as routed code would read it."""
    if type(value) in (dict, list, tuple):
        return with_stand_ins(value)
    if not (callable(value) or is_atom(value) or isinstance(value, np.ndarray)):
        guard_whole(scopes.get(), [(value, "an argument")])
    return scopes.get().memory.live_array(value)
