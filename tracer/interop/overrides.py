"""Which NumPy and SciPy callables have a traced form, and how a call reaches it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tracer.context import Attrs
from tracer.errors import TracerError
from tracer.handles.layouts import layouts_given, with_layout
from tracer.handles.plain import adopt, arrays_in, borrow, call_on_values, foreign_write, outer_memory
from tracer.handles.subclassed import SUBCLASS_HOOKS, Subclassed, any_subclassed
from tracer.interop import labelled
from tracer.interop.naming import dotted_name
from tracer.spec import Array
from tracer.tensor import Tensor, detach, is_traced, peek
from tracer.threads import cached_property
from tracer.values.sizes import Size
from tracer.values.strictness import is_strict, leniently

F = TypeVar("F", bound=Callable[..., Any])


class Unsupported(TracerError):
    """Raised by a traced form, before it has written anything, for a use that it cannot honour."""


@dataclass
class Override:
    """The traced form of one callable."""

    name: str
    form: Callable[..., Any]
    view: bool
    reorders: bool

    @cached_property
    def accepted(self) -> tuple[int, frozenset[str] | None]:
        """How many positional arguments the form takes, and which keywords (`None` for any)."""
        parameters = inspect.signature(self.form).parameters.values()
        kinds = [p.kind for p in parameters]
        positional = sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)
        return (
            sys.maxsize if inspect.Parameter.VAR_POSITIONAL in kinds else positional,
            None if inspect.Parameter.VAR_KEYWORD in kinds else frozenset(p.name for p in parameters),
        )


OVERRIDES: dict[str, Override] = {}
"""By dotted name."""

_by_callable: dict[Any, Override] = {}
_awaiting_import: dict[str, list[Override]] = {}


def implements(*names: str, view: bool = False, reorders: bool = False) -> Callable[[F], F]:
    """Register the traced form of the callables with these dotted names, such as `"numpy.sum"`.

    The form has the original's signature, less the parameters that it does not honour and less
    `out`; the parameters after one that is left out are keyword-only. Its result is a new array
    unless `view` says that, as in NumPy, it may be an argument or a view of one. `reorders` says that the
    original's result may not be in C order although its arguments are.
    Nothing is imported: a name takes effect once the user has imported its module.
    """

    def register(form: F) -> F:
        for name in names:
            if name in OVERRIDES:
                raise ValueError(f"{name} already has a traced form")
            OVERRIDES[name] = Override(name, form, view, reorders or name.startswith("scipy.linalg."))
            _awaiting_import.setdefault(name.rpartition(".")[0], []).append(OVERRIDES[name])
        return form

    return register


def override_for(function: Any) -> Override | None:
    if function not in _by_callable:
        for path in list(_awaiting_import):
            if (owner := _imported(path)) is not None:
                for override in _awaiting_import.get(path, ()):
                    # A name that this release of the library lacks needs no traced form.
                    _by_callable[getattr(owner, override.name.rpartition(".")[2], override.name)] = override
                _awaiting_import.pop(path, None)
    return _by_callable.get(function)


def _imported(path: str) -> Any:
    """The module with this name, or the object of this name in a module, if it is fully imported."""
    parent, _, name = path.rpartition(".")
    module = sys.modules.get(path) or sys.modules.get(parent)
    if module is None or getattr(module.__spec__, "_initializing", False):
        return None
    return module if path in sys.modules else vars(module).get(name)


def any_traced(args: Sequence[Any]) -> bool:
    """Whether any argument holds a traced value or a symbolic size."""
    for arg in args:
        if type(arg) is Tensor:
            if is_traced(arg):
                return True
        elif type(arg) is Size or (isinstance(arg, list | tuple | slice | Subclassed) and _any_nested(arg)):
            return True
    return False


def _any_nested(parts: Any) -> bool:
    return (isinstance(parts, list | tuple) and Size in map(type, parts)) or any(map(is_traced, arrays_in(parts)))


def call(function: Callable[..., Any], args: Sequence[Any], kwargs: Attrs) -> Any:
    """Call a library function on arguments that may hold tensors."""
    if is_strict():
        return leniently(call, function, args, kwargs)
    if not (any_traced(args) or (kwargs and any_traced(list(kwargs.values())))):
        return call_on_values(function, args, kwargs, "")
    if "pandas" in sys.modules and labelled.concerns(function, args):
        return labelled.call(function, args, kwargs)
    if any_subclassed(args) and (result := SUBCLASS_HOOKS["call"](function, args, kwargs)) is not NotImplemented:
        return result
    override = override_for(function)
    if override is None:
        return call_on_values(function, args, kwargs, f"`{dotted_name(function)}`, which has no traced form")
    try:
        return call_form(override, function, args, kwargs)
    except Unsupported as refusal:
        try:
            result = call_on_values(function, args, kwargs, f"`{override.name}`")
        except TracerError:
            raise refusal from None
        except Exception:  # NumPy's own
            refusal.withdraw()
            raise
        refusal.withdraw()
        return result


def call_form(override: Override, function: Any, args: Sequence[Any], kwargs: Attrs) -> Any:
    if is_strict():
        return leniently(call_form, override, function, args, kwargs)
    positional, keywords = override.accepted
    out = None
    if len(args) > positional or (keywords is not None and not keywords.issuperset(kwargs)):
        args, kwargs, out = _fit(override, function, args, kwargs)
    result = override.form(*args, **kwargs)
    if out is not None:
        return store(result, out)
    if not override.view:
        result = _unaliased(result)
    elif type(result) is not Tensor or any(result is arg for arg in args) or (result._view and not override.reorders):
        return result
    return _laid_out_by(function, result, args, kwargs, override.reorders)


def _fit(override: Override, function: Any, args: Sequence[Any], kwargs: Attrs) -> tuple[Sequence[Any], Attrs, Any]:
    """Take out `out`, and the arguments that the form lacks, provided they are at their defaults."""
    positional, keywords = override.accepted
    try:
        parameters = dict(inspect.signature(function).parameters)
    except ValueError:  # a C function that states no signature
        parameters = {}
    else:
        inspect.signature(function).bind(*args, **kwargs)
    if len(args) > max(positional, len(parameters)):
        raise Unsupported(f"`{override.name}` is traced with at most {positional} positional arguments.")
    named = dict(zip(list(parameters)[positional:], args[positional:], strict=False)) | kwargs
    out = named.pop("out", None) if keywords is not None and "out" not in keywords else None
    for key in [key for key in named if keywords is not None and key not in keywords]:
        value, default = named.pop(key), parameters[key].default if key in parameters else None
        if not (value is default or (issubclass(type(value), str | int) and value == default)):
            shown = "..." if list(arrays_in(value)) else repr(value)
            raise Unsupported(
                f"`{override.name}` cannot honour `{key}={shown}` for traced values.", "Leave the argument out."
            )
    return args[:positional], named, out


def _unaliased(result: Any) -> Any:
    """A form may pass an argument through, or slice it, where NumPy returns a new array."""
    if type(result) is Tensor:
        result = detach(result)
    if type(result) is np.ndarray:
        return adopt(np.array(result))
    return rebuilt(result, map(_unaliased, result)) if issubclass(type(result), list | tuple) else result


def rebuilt(sequence: Any, parts: Iterable[Any]) -> Any:
    return type(sequence)(*parts) if hasattr(sequence, "_fields") else type(sequence)(parts)


def _laid_out_by(function: Any, result: Any, args: Sequence[Any], kwargs: Attrs, reorders: bool) -> Any:
    """`result`, lying in memory as `function` would have left it. Where anything is not in C order, a form's
    other calls may have left it otherwise."""
    parts = result if (several := issubclass(type(result), list | tuple)) else (result,)
    if not any(type(part) is Tensor and part._spec.shape for part in parts):
        return result
    examples = list(map(peek, arrays_in([*parts, *args, *kwargs.values()])))
    in_c_order = all(type(x) is not np.ndarray or x.flags.c_contiguous for x in examples)
    if (in_c_order and not reorders) or any(x is None for x in examples):
        return result
    laid = list(map(with_layout, parts, layouts_given(function, args, kwargs, parts)))
    return rebuilt(result, laid) if several else laid[0]


def store(result: Array, out: Array, casting: Any = "same_kind") -> Array:
    """Write a result into the `out=` argument of its call."""
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(f"Cannot cast output from {result.dtype!r} to {out.dtype!r} with casting rule {casting!r}")
    write(out, ..., result)
    return borrow(out) if type(out) is np.ndarray and is_traced(result) and outer_memory.get() else out


def write(target: Array, index: Any, value: Array) -> None:
    """`target[index] = value`, where the target may be a real ndarray."""
    if type(target) is not Tensor and any_traced([index, value]) and outer_memory.get() is not None:
        if type(target) in (np.ndarray, np.memmap) and target.dtype.kind in "fciub" and target.dtype.isnative:
            target = borrow(target)
    if type(target) is Tensor or type(target) is Subclassed:
        target[index] = value
        return
    try:
        call_on_values(target.__setitem__, (index, value), {}, "an array made outside the traced code")
    except TracerError as refusal:
        refusal.withdraw()
        if isinstance(target, np.ndarray) and target.dtype.kind not in "fciub":
            cause = f"a traced value cannot be written into an array of dtype {target.dtype}."
            raise TracerError(cause, "Use arrays of numbers, in a dict or a dataclass if they have names.") from None
        raise foreign_write() from None
