"""The other objects of `scipy.stats` that hold parameters: frozen multivariate distributions, `Normal` and its
kind, and `gaussian_kde`. Their methods become calls of functions that can be traced."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.errors import TracerError
from tracer.functions.routing.adapters.draws import is_transformed
from tracer.functions.routing.adapters.scipy.stats.formulas import call
from tracer.functions.routing.calls import Callee
from tracer.functions.routing.routing import construct, read, usual_treatment
from tracer.functions.state.handing import with_stand_ins
from tracer.functions.state.hosts import Kind
from tracer.functions.state.scope import scopes
from tracer.interop.overrides import any_traced
from tracer.ops.primitives.casts import asarray, cast
from tracer.ops.primitives.distributions import stats
from tracer.ops.scipy.multivariate import Ellipsoid, concentrations, log_kernel_estimate, wishart_parameters
from tracer.tensor import detach

HELD = {
    "multivariate_normal": ("mean", "cov", "allow_singular"),
    "multivariate_t": ("loc", "shape", "df", "allow_singular"),
    "dirichlet": ("alpha",),
    "multinomial": ("n", "p"),
    "wishart": ("df", "scale"),
    "invwishart": ("df", "scale"),
}
"""By multivariate family, the parameters that a frozen member holds as attributes."""


def _unfrozen(family: str, name: str, held: dict[str, Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call the family's method, given the parameters that it takes and the arguments of a frozen member's."""
    taken = inspect.signature(getattr(getattr(stats, family), name)).parameters
    given = dict(zip((key for key in taken if key not in HELD[family]), args, strict=False))
    return call(getattr(stats, family), name, **given, **kwargs, **{key: held[key] for key in held if key in taken})


class Frozen:
    """Stands in for a frozen multivariate distribution with a traced parameter."""

    def __init__(self, family: str, held: dict[str, Any]) -> None:
        if family in ("multivariate_normal", "multivariate_t"):
            centre, matrix = HELD[family][:2]
            ellipsoid = Ellipsoid(held[centre], held[matrix], held["allow_singular"])
            held |= {centre: ellipsoid.centre, matrix: detach(ellipsoid.matrix), "dim": ellipsoid.dim}
            held["allow_singular"] = ellipsoid.allow_singular
        elif family == "dirichlet":
            held["alpha"] = concentrations(held["alpha"])
        elif family == "multinomial":
            held["p"] = asarray(held["p"])
        else:
            held["df"], held["scale"] = wishart_parameters(held["df"], held["scale"])
            held["dim"] = len(held["scale"])
        vars(self).update(held, _family=family)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not callable(getattr(getattr(stats, self._family), name, None)):
            raise AttributeError(f"a frozen distribution with traced parameters has no attribute {name!r}")
        return functools.partial(_unfrozen, self._family, name, vars(self))


def _freeze(name: str, /, *args: Any, **kwargs: Any) -> Any:
    family = getattr(stats, name)
    if not any_traced([*args, *kwargs.values()]):
        return usual_treatment(family).run(*args, **kwargs)
    bound = inspect.signature(family).bind(*args, **kwargs)
    bound.apply_defaults()
    if bound.arguments["seed"] is not None and not is_transformed([*args, *kwargs.values()]):
        return usual_treatment(family)(*args, **kwargs)
    frozen = Frozen(name, {key: bound.arguments[key] for key in HELD[name]})
    if bound.arguments["seed"] is not None:
        vars(frozen)["rvs"] = functools.partial(_refuse, f"`{name}.rvs` with a `seed`", "Pass `random_state` to `rvs`.")
    return frozen


def _refuse(what: str, remedy: str, /, *_: Any, **__: Any) -> Any:
    raise TracerError(f"{what} cannot be traced.", remedy)


def held_by(frozen: Any) -> tuple[str, dict[str, Any]] | None:
    """The family and the parameters of one of SciPy's frozen multivariate distributions."""
    family = type(frozen).__name__.removesuffix("_frozen")
    if family not in HELD or not type(frozen).__module__.startswith("scipy.") or family == type(frozen).__name__:
        return None
    if family == "multivariate_normal":
        scopes.get().pin(factored := read(frozen, "cov_object"))
        singular = read(frozen, "allow_singular")
        return family, {"mean": read(frozen, "mean"), "cov": _as_factored(factored), "allow_singular": singular}
    return family, {key: read(frozen, key) for key in HELD[family]}


def _as_factored(covariance: Any) -> Any:
    """The matrix as it was when SciPy factorised it. Its array is the user's, who may have put it to other uses."""
    matrix = np.array(covariance.covariance)
    if matrix.ndim != 2 or covariance.rank < len(matrix):
        return matrix
    whitening = covariance.whiten(np.eye(len(matrix)))
    if np.allclose(whitening.T @ (np.tril(matrix) + np.tril(matrix, -1).T) @ whitening, np.eye(len(matrix)), 0, 1e-9):
        return matrix
    colouring = np.linalg.inv(whitening)
    return colouring.T @ colouring


# The newer classes, as the older families

NEWER_CLASSES: dict[str, tuple[str, tuple[str, ...], Callable[..., tuple[Any, ...]]]] = {
    "Normal": ("norm", ("mu", "sigma"), lambda mu=0.0, sigma=1.0: (mu, sigma)),
    "StandardNormal": ("norm", (), tuple),
    "Logistic": ("logistic", (), tuple),
    "Uniform": ("uniform", ("a", "b"), lambda a, b: (a, np.subtract(b, a))),
    "Binomial": ("binom", ("n", "p"), lambda n, p: (n, p)),
}
"""The family, the names of the parameters, and what gives the family's from those."""
OLDER_NAMES = {name: name for name in "pdf logpdf pmf logpmf cdf logcdf mean median entropy support".split()} | {
    "ccdf": "sf",
    "logccdf": "logsf",
    "icdf": "ppf",
    "iccdf": "isf",
    "variance": "var",
    "standard_deviation": "std",
}
_NEWER_REMEDY = "Use a family such as `scipy.stats.norm`, with its `loc` and `scale`."


def _as_older(kind: str, name: str, held: dict[str, Any], /, *args: Any, **kwargs: Any) -> Any:
    family, _, parameters = NEWER_CLASSES[kind]
    if name not in OLDER_NAMES or len(args) > 1 or kwargs or not hasattr(getattr(stats, family), OLDER_NAMES[name]):
        _refuse(f"this call of `scipy.stats.{kind}.{name}`", _NEWER_REMEDY)
    args = with_stand_ins(args)
    result = call(getattr(stats, family), OLDER_NAMES[name], *args, *parameters(**held))
    # Unlike the older families, these keep single precision.
    own = np.result_type(*(asarray(x).dtype for x in held.values() or [0.0]), 1.0)
    dtype = np.result_type(own, *(asarray(x).dtype for x in args))
    return tuple(cast(x, dtype) for x in result) if name == "support" else cast(asarray(result), dtype)


class RandomVariable:
    """Stands in for a `Normal` or the like with a parameter that carries a derivative."""

    def __init__(self, kind: str, held: dict[str, Any]) -> None:
        vars(self).update(held, _kind=kind, _held=held)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return functools.partial(_as_older, self._kind, name, self._held)

    def _transform(self, *_: Any) -> Any:
        _refuse(f"arithmetic on a `scipy.stats.{self._kind}`", _NEWER_REMEDY)

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __pow__ = __neg__ = _transform


def _random_variable(kind: type, /, **kwargs: Any) -> RandomVariable:
    if not kwargs.keys() <= set(NEWER_CLASSES[kind.__name__][1]):
        _refuse(f"`scipy.stats.{kind.__name__}` with options", _NEWER_REMEDY)
    return RandomVariable(kind.__name__, with_stand_ins(kwargs))


def _estimate(kde: Any, is_log: bool, /, points: Any = None, *, x: Any = None) -> Any:
    parts = (asarray(read(kde, name)) for name in ("dataset", "weights", "cho_cov"))
    logarithm = log_kernel_estimate(with_stand_ins(x if points is None else points), *parts)
    return logarithm if is_log else np.exp(logarithm)


def _method_of(owner: Any, method: Any, name: str) -> Any:
    kind = type(owner).__name__
    if isinstance(owner, stats.gaussian_kde) and name in ("evaluate", "logpdf"):
        return _where_traced(method, functools.partial(_estimate, owner, name == "logpdf"), owner)
    if name in ("pdf", "logpdf", "pmf", "logpmf") and (found := held_by(owner)) is not None:
        return functools.partial(_unfrozen, found[0], name, found[1])
    if kind in NEWER_CLASSES and type(owner).__module__.startswith("scipy.") and name in OLDER_NAMES:
        held = {key: read(owner, key) for key in NEWER_CLASSES[kind][1]}
        return _where_traced(method, functools.partial(_as_older, kind, name, held))
    return None


def _where_traced(function: Any, traced: Callable[..., Any], kde: Any = None) -> Callable[..., Any]:
    """`traced` if more than `function` follows an argument. Where real values will do, SciPy's own code runs."""

    def choose(*args: Any, **kwargs: Any) -> Any:
        given = [*with_stand_ins((*args, *kwargs.values())), *([] if kde is None else [read(kde, "cho_cov")])]
        return (traced if is_transformed(given) else usual_treatment(function))(*args, **kwargs)

    return choose


def adapt(function: Any) -> Any:
    name = type(function).__name__.removesuffix("_gen")
    if name in HELD and function is getattr(stats, name):
        return Callee(function, functools.partial(_freeze, name), Kind.PURE, takes_tensors=True, knows_objects=True)
    if function is stats.gaussian_kde:
        return _where_traced(function, functools.partial(construct, function))
    if isinstance(function, stats.gaussian_kde):
        return _method_of(function, function, "evaluate")
    if isinstance(function, type) and function.__name__ in NEWER_CLASSES:
        return _where_traced(function, functools.partial(_random_variable, function))
    owner = getattr(function, "__self__", None)
    return None if owner is None else _method_of(owner, function, function.__name__)
