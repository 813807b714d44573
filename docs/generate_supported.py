"""Write supported.md from the traced forms and NumPy's own list of what can be overridden."""

import importlib
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.testing.overrides import get_overridable_numpy_array_functions, get_overridable_numpy_ufuncs

from tracer.functions.routing.adapters.scipy.indices import ONLY_INDICES, STRUCTURES
from tracer.functions.routing.adapters.scipy.stats.methods import METHODS as FAMILY_METHODS
from tracer.functions.routing.adapters.scipy.stats.objects import NEWER_CLASSES, OLDER_NAMES
from tracer.functions.solvers import FORMS
from tracer.interop.overrides import OVERRIDES, override_for
from tracer.ops.tensor.methods import METHODS

PAGE = Path(__file__).with_name("supported.md")
RELEASE = "NumPy {}.{}".format(*np.__version__.split("."))

_MEMORY = "It asks about addresses in memory, and an engine is free to move, share or never store an array."
REASONS = {
    "numpy.may_share_memory": _MEMORY,
    "numpy.shares_memory": _MEMORY,
    "numpy.frombuffer": "It reinterprets raw bytes, which have no derivative.",
    "numpy.in1d": "NumPy has deprecated it for `isin`.",
}

NOT_NUMERIC = {
    "Text": "array2string array_repr array_str fromstring",
    "Dates": "busday_count busday_offset datetime_as_string is_busday isnat",
    "Files": "fromfile genfromtxt loadtxt save savetxt savez savez_compressed",
}
COMPILED_DENSITIES = """gausshyper irwinhall ksone kstwo kstwobign landau levy_stable nchypergeom_fisher
    nchypergeom_wallenius ncf nct studentized_range tukeylambda zipfian"""
_NOT_NUMERIC_MODULES = ("numpy.strings", "numpy.char", "numpy.lib.recfunctions")


def numeric_functions():
    """By dotted name, the public functions and ufuncs of NumPy that can be overridden and compute on numbers."""
    for module in ("fft", "linalg", "polynomial", "lib.stride_tricks", "lib.scimath"):
        importlib.import_module(f"numpy.{module}")
    names = {f"{function.__module__}.{function.__name__}" for function in get_overridable_numpy_array_functions()}
    names |= {f"numpy.{u.__name__}" for u in get_overridable_numpy_ufuncs() if vars(np).get(u.__name__) is u}
    names -= {f"numpy.{name}" for names in NOT_NUMERIC.values() for name in names.split()}
    paths = [name.rpartition(".") for name in names if not name.startswith(_NOT_NUMERIC_MODULES) and "._" not in name]
    return {f"{module}.{name}": getattr(importlib.import_module(module), name) for module, _, name in paths}


def unsupported():
    return sorted(name for name, function in numeric_functions().items() if override_for(function) is None)


def _listed(names):
    return ", ".join(f"`{name}`" for name in sorted(names))


def page():
    total, missing = len(numeric_functions()), unsupported()
    by_module = defaultdict(list)
    for dotted in OVERRIDES | FORMS:
        module, _, name = dotted.rpartition(".")
        by_module[module].append(name)
    reasons = "\n".join(f"| `{name}` | {REASONS[name]} |" for name in missing)
    left_out = "\n".join(f"| {kind} | {_listed(names.split())} |" for kind, names in NOT_NUMERIC.items())
    modules = "\n".join(f"| `{module}` | {_listed(names)} |" for module, names in sorted(by_module.items()))
    indices = "\n".join(f"| `{module}` | {_listed(names.split())} |" for module, names in ONLY_INDICES.items())
    return f"""\
# Supported functions

tracer traces **{total - len(missing)} of the {total}** numeric functions and ufuncs that {RELEASE} lets a library
override: **{1 - len(missing) / total:.1%}**. NumPy supplies that list, in `numpy.testing.overrides`.
`python docs/generate_supported.py` writes this page, and a test fails when it is out of date.

A keyword that a traced function cannot honour is an error. A call without traced arguments is
plain NumPy, whether or not it is listed here. To add a function, use `tracer.define_op`.

## Not supported

| Function | Reason |
|---|---|
{reasons}

## Left out of the count

These do not compute on numbers.

| Kind | Functions |
|---|---|
{left_out}
| Strings and records | Everything in {_listed(_NOT_NUMERIC_MODULES)} |

## Supported

The lists include functions that NumPy does not let a library override, such as those of `math` and
SciPy. tracer reaches them by call routing, which needs the source of the function that calls them.
An alias, such as `numpy.abs` for `numpy.absolute`, works like the function that it names.

| In | Names |
|---|---|
{modules}
| `numpy.ndarray` | {_listed(METHODS)} |

`numpy.vectorize` (without `signature`) and `numpy.apply_along_axis` call your function once for each
element or row, as NumPy does, so the graph grows with the array. `tracer.vmap` traces it once.

## Calls that find indices

These take values with a derivative, and are [host calls](capture.md#host-calls) on the values.

| In | Names |
|---|---|
{indices}
| `scipy.spatial`, classes | {_listed(sorted(STRUCTURES))} |

The distances from a tree's `query` and the properties from `scipy.signal.find_peaks` have their derivatives. Other
numbers that move with the points, such as the `volume` of a hull, are refused.

## Distributions

The continuous and discrete families of `scipy.stats`, frozen or not, and your own subclasses of `rv_continuous` and
`rv_discrete` are traced through their own formulas, with derivatives in the point, `loc`, `scale` and the shapes.

| Of | Methods |
|---|---|
| Every family | {_listed(FAMILY_METHODS)} |
| {_listed(NEWER_CLASSES)} | {_listed(OLDER_NAMES)} |
| `gaussian_kde` | `evaluate`, `logpdf`, `pdf` |

The multivariate families in the table above may be frozen too. Some derivatives are refused where SciPy has only
compiled code for the density: {_listed(COMPILED_DENSITIES.split())}.

## The array API standard

A traced array has `__array_namespace__`, with the `linalg` and `fft` extensions, so a library written
for the standard can be differentiated. For SciPy, set `SCIPY_ARRAY_API=1` before importing it:

```sh
SCIPY_ARRAY_API=1 python -c "
import numpy, scipy.stats, tracer
print(tracer.grad(scipy.stats.skew)(numpy.array([1.0, 2.0, 5.0])))"
```

Such a library refuses a call that mixes traced arrays with NumPy's. Convert the NumPy ones first,
with `x.__array_namespace__().asarray(other)`.
"""


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
