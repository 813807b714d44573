"""Random draws. One whose location or scale carries a derivative is the standard draw, shifted and scaled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tracer.errors import TracerError
from tracer.functions.loops.capture import open_capture
from tracer.functions.routing.calls import Callee
from tracer.functions.routing.routing import ADAPTERS, usual_treatment
from tracer.functions.state.hosts import Kind
from tracer.ops.primitives.casts import asarray, item_op, operand
from tracer.ops.primitives.validity import insist
from tracer.spec import Array, broadcast_shapes, shape_of
from tracer.tensor import Tensor, contexts_of


class _Family(NamedTuple):
    parameters: dict[str, Any]
    """Their names in order, each with its value in the standard draw, or `None` if it has no derivative."""
    transform: Callable[..., Array]
    """From the standard draw and the parameters."""


_SHIFTED = _Family({"loc": 0.0, "scale": 1.0}, lambda z, loc, scale: loc + scale * z)
_SCALED = _Family({"scale": 1.0}, lambda z, scale: scale * z)
_GAUSSIAN = _Family({"mu": 0.0, "sigma": 1.0}, lambda z, mu, sigma: mu + z * sigma)
_NUMPYS = {
    **dict.fromkeys(("normal", "laplace", "logistic", "gumbel"), _SHIFTED),
    **dict.fromkeys(("exponential", "rayleigh"), _SCALED),
    "uniform": _Family({"low": 0.0, "high": 1.0}, lambda u, low, high: low + (high - low) * u),
    "lognormal": _Family({"mean": 0.0, "sigma": 1.0}, lambda y, mean, sigma: np.exp(mean + sigma * np.log(y))),
    "gamma": _Family({"shape": None, "scale": 1.0}, lambda y, shape, scale: scale * y),
}
_PYTHONS = {
    **dict.fromkeys(("gauss", "normalvariate"), _GAUSSIAN),
    "uniform": _Family({"a": 0.0, "b": 1.0}, lambda u, a, b: a + (b - a) * u),
    "lognormvariate": _Family(_GAUSSIAN.parameters, lambda y, mu, sigma: item_op(np.exp(mu + np.log(y) * sigma))),
    "expovariate": _Family({"lambd": 1.0}, lambda y, lambd: y / lambd),
}
_PICKING = {"permutation": ("x", "axis"), "choice": ("a", "size", "replace", "p", "axis", "shuffle")}
_NOT_DRAWS = frozenset({"shuffle", "permuted", "seed", "spawn", "get_state", "set_state"})
_REMEDY = (
    "Compute a continuous draw from a standard one, as with the `ppf` of `rng.random(size)`. For a discrete one, give "
    "the generator tracer.stop_gradient of the parameter, and differentiate the log-probability of what it draws."
)


def is_transformed(value: Any) -> bool:
    """Whether more than a `function` follows it, so that its real value will not do."""
    if type(value) in (list, tuple):
        return any(map(is_transformed, value))
    return type(value) is Tensor and any(
        c.differentiates or (c.level and (not c.keeps_values or open_capture())) for c in contexts_of(value)
    )


def _standardised(draw: Callee, family: _Family, has_size: bool, /, *args: Any, **kwargs: Any) -> Any:
    given = family.parameters | dict(zip([*family.parameters, "size"], args, strict=False)) | kwargs
    size = given.pop("size", None)
    given = {name: operand(value) for name, value in given.items()}
    standard = [given[name] if value is None else value for name, value in family.parameters.items()]
    if not has_size:
        return family.transform(draw(*standard), **given)
    for name in given.keys() & {"scale", "sigma"}:
        insist(np.logical_not(given[name] < 0), f"{name} < 0")
    shape = broadcast_shapes(*map(shape_of, given.values()))
    if size is not None and broadcast_shapes(shape, size := tuple(np.atleast_1d(size).tolist())) != size:
        raise ValueError(f"parameters of shape {shape} cannot be broadcast to size {size}")
    result = family.transform(draw(*standard, size if size is not None else shape or None), **given)
    return result if size is not None or shape else item_op(asarray(result))


def _picked(draw: Callee, /, *args: Any, **kwargs: Any) -> Any:
    """`permutation` and `choice` draw positions."""
    names = _PICKING[draw.function.__name__]
    options = dict(zip(names, args, strict=False)) | kwargs
    if not is_transformed(pool := options.pop(names[0], None)) or not (pool := asarray(pool)).shape:
        return draw(*args, **kwargs)
    axis = options.pop("axis", 0)
    return np.take(pool, draw(np.size(pool, axis), **options), axis)


def _centred(draw: Callee, /, mean: Any, *args: Any, **kwargs: Any) -> Any:
    return draw(np.zeros(np.shape(mean)), *args, **kwargs) + asarray(mean)


def _with_derivatives(draw: Callee, traced: Callable[..., Any] | None) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            if traced is not None and is_transformed([*args, *kwargs.values()]):
                return traced(*args, **kwargs)
            return (usual_treatment(draw.function) if kwargs.get("out") is not None else draw)(*args, **kwargs)
        except TracerError as refusal:
            if "tracer.numerical" in refusal.remedy:  # which needs the same result from each call
                refusal.remedy = _REMEDY
            raise

    return call


def adapt_numpys(function: Any) -> Any:
    name, generator = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if not isinstance(generator, np.random.Generator | np.random.RandomState) or name in _NOT_DRAWS or name[0] == "_":
        return None
    draw = Callee(function, usual_treatment(function).run, Kind.DRAW)
    if (family := _NUMPYS.get(name)) is not None:
        return _with_derivatives(draw, lambda *args, **kwargs: _standardised(draw, family, True, *args, **kwargs))
    form: Any = _picked if name in _PICKING else _centred if name == "multivariate_normal" else None
    return _with_derivatives(draw, form and (lambda *args, **kwargs: form(draw, *args, **kwargs)))


def _adapt_pythons(function: Any) -> Any:
    if (family := _PYTHONS.get(getattr(function, "__name__", ""))) is None:
        return None
    draw = usual_treatment(function)
    return _with_derivatives(draw, lambda *args, **kwargs: _standardised(draw, family, False, *args, **kwargs))


ADAPTERS["random"] = _adapt_pythons
