"""Functions without source that only pass their arguments on, as those that packages write to show a signature do."""

from __future__ import annotations

import functools
import inspect
from types import CodeType


@functools.lru_cache(maxsize=1024)
def forwards_to(code: CodeType) -> str | None:
    """The global that `code` calls with its own arguments, if returning that result is all that it does.

    Each way to write such a function is compiled, to see whether it gives the same code.
    """
    if len(code.co_names) != 1 or code.co_freevars or code.co_posonlyargcount:
        return None
    names = iter(code.co_varnames)
    ordinary, only_named = ([next(names) for _ in range(n)] for n in (code.co_argcount, code.co_kwonlyargcount))
    more = [f"*{next(names)}"] if code.co_flags & inspect.CO_VARARGS else []
    more_named = [f"**{next(names)}"] if code.co_flags & inspect.CO_VARKEYWORDS else []
    if not all(map(str.isidentifier, (*code.co_varnames, *code.co_names))):
        return None
    parameters = ", ".join([*ordinary, *(more or ["*"] * bool(only_named)), *only_named, *more_named])
    for count in range(len(ordinary) + 1):  # how many go by position
        named = [f"{name}={name}" for name in (*ordinary[count:], *only_named)]
        arguments = ", ".join([*ordinary[:count], *more, *named, *more_named])
        module = compile(f"def f({parameters}): return {code.co_names[0]}({arguments})", "", "exec")
        written = next(x for x in module.co_consts if isinstance(x, CodeType))
        if (written.co_code, written.co_consts) == (code.co_code, code.co_consts):
            return code.co_names[0]
    return None
