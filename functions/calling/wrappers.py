"""What transforms return: callables that look, bind and pickle like the functions that they wrap."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

from tracer.functions.boundary import checked_callable
from tracer.functions.calling.nans import call_checked
from tracer.functions.calling.tracebacks import hide_own_frames
from tracer.settings import config
from tracer.values.strictness import lenient

F = TypeVar("F", bound=Callable[..., Any])


class Wrapper:
    """A callable with the name, docstring and signature of `function`."""

    __qualname__: str
    passes_arguments_on = False
    """Whether the wrapped function gets the caller's own containers, but for those that `argnums` chooses."""

    def __init__(self, function: Any, transform: str) -> None:
        functools.update_wrapper(self, checked_callable(function, transform), updated=())  # type: ignore[arg-type]

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)  # type: ignore[arg-type]

    def _recipe(self) -> tuple[Any, ...]:
        """How to make it again, in the form that `__reduce__` returns."""
        raise NotImplementedError

    def __reduce__(self) -> Any:
        """By name where a decorator replaced the function, else by content."""
        found: Any = sys.modules.get(self.__module__)
        for part in getattr(self, "__qualname__", "").split("."):
            found = getattr(found, part, None)
        # cloudpickle, which joblib uses, writes for processes that do not have this `__main__`.
        unreachable = self.__module__ == "__main__" and "cloudpickle" in sys._getframe(1).f_globals.get("__name__", "")
        return self.__qualname__ if found is self and not unreachable else self._recipe()


class Transformed(Wrapper):
    """The result of `transform(function, *options, **keywords)`, which `run` computes."""

    __wrapped__: Callable[..., Any]

    def __init__(self, run: Callable[..., Any], transform: Any, function: Any, *options: Any, **keywords: Any) -> None:
        self.__name__ = run.__name__  # unless `function` has one
        super().__init__(function, transform.__name__)
        self._run, self._transform, self._options = lenient(run), functools.partial(transform, **keywords), options

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return call_checked(self._run, args, kwargs) if config.check_nans else self._run(*args, **kwargs)
        except Exception as error:
            hide_own_frames(error)
            raise

    def _recipe(self) -> tuple[Any, ...]:
        return self._transform, (self.__wrapped__, *self._options)

    def __repr__(self) -> str:
        return f"<tracer.{self._transform.func.__name__} {self.__name__}>"


def result_of(transform: Any, function: Any, *options: Any, **keywords: Any) -> Callable[[F], F]:
    """Decorates the closure that `transform` returns when it is called with these arguments."""

    def wrap(run: Any) -> Any:
        named = functools.update_wrapper(run, checked_callable(function, transform.__name__), updated=())
        return Transformed(named, transform, function, *options, **keywords)

    return wrap


def passing_arguments_on(transformed: F) -> F:
    """Decorates the result of `result_of`."""
    vars(transformed)["passes_arguments_on"] = True
    return transformed


def entry_point(function: F, *, checks_nans: bool = True) -> F:
    """Make a public function heed `config.check_nans` and `config.full_tracebacks`, and let it compare sizes."""
    run = lenient(function)

    @functools.wraps(function)
    def enter(*args: Any, **kwargs: Any) -> Any:
        try:
            if checks_nans and config.check_nans:
                return call_checked(run, args, kwargs)
            return run(*args, **kwargs)
        except Exception as error:
            hide_own_frames(error)
            raise

    return enter  # type: ignore[return-value]
