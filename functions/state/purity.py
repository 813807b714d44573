"""The library calls that are known to do nothing but compute a result from their arguments.

Every other one is made again on each replay. Ufuncs and the callables with a traced form are pure too.
"""

from __future__ import annotations

import datetime
import fractions
import re
import sys
import types
from typing import Any

import numpy as np

from tracer.interop.overrides import override_for

PASSING = {
    "builtins": "abs all any bool callable complex dict divmod enumerate filter float frozenset int issubclass iter "
    "len list map max min object range reversed round set slice sorted sum tuple zip",
    "collections": "OrderedDict defaultdict deque",
    "functools": "cmp_to_key partial reduce",
    "itertools": "accumulate chain combinations combinations_with_replacement compress count cycle dropwhile "
    "filterfalse groupby islice pairwise permutations product repeat starmap takewhile tee zip_longest",
    "math": "ceil floor prod trunc",
    "operator": "attrgetter index itemgetter methodcaller",
    "types": "MappingProxyType MethodType SimpleNamespace",
    "typing": "cast",
    "optree": "tree_all tree_any tree_flatten tree_leaves tree_map tree_reduce tree_structure tree_sum tree_unflatten",
    "copy": "copy deepcopy",
    "bisect": "bisect_left bisect_right",
    "heapq": "nlargest nsmallest",
}
"""By module, those that take traced values as they are."""

ON_VALUES = {
    "builtins": "ascii bin bytes chr format hash hex oct ord pow repr str",
    "math": "comb factorial gcd isqrt lcm perm",
    "fractions": "Fraction",
    "datetime": "date timedelta",
    "json": "dumps loads",
    "re": "compile escape findall fullmatch match search split",
    "statistics": "fmean mean median stdev",
    "dataclasses": "fields is_dataclass",
    "inspect": "isclass isfunction ismethod",
    "numpy": "bartlett base_repr binary_repr blackman broadcast broadcast_shapes diag_indices dtype errstate finfo "
    "hamming hanning iinfo isdtype isfortran issubdtype iterable kaiser mask_indices may_share_memory ndindex "
    "promote_types shares_memory tril_indices triu_indices vectorize",
    "numpy.fft": "fftfreq rfftfreq",
    "numpy.polynomial.legendre": "leggauss",
    "numpy.polynomial.hermite": "hermgauss",
    "scipy.linalg": "circulant dft hadamard hankel hilbert toeplitz",
    "scipy.special": "chebyt chebyu comb factorial gegenbauer genlaguerre hermite hermitenorm jacobi jn_zeros "
    "jnp_zeros laguerre legendre perm roots_hermite roots_laguerre roots_legendre",
    "scipy.fft": "next_fast_len",
    "scipy.signal": "bessel bilinear butter cheby1 cheby2 ellip firwin get_window iirfilter iirnotch iirpeak "
    "savgol_coeffs sos2tf tf2sos zpk2sos zpk2tf",
    "scipy.interpolate": "splantider splder",
    "scipy.sparse": "eye eye_array identity issparse isspmatrix",
}
"""By module, those that need real values."""

CLASSES = (
    *(str, bytes, int, float, complex, range, slice, tuple, frozenset, fractions.Fraction, datetime.timedelta),
    *(re.Pattern, re.Match, np.ndarray, np.generic, np.dtype),
)
"""Those whose methods are pure, but for `IMPURE_METHODS`. An array's may write into the array."""
IMPURE_METHODS = frozenset({"tofile", "dump", "setflags", "resize"})

_listed: dict[int, tuple[Any, bool]] = {}
_awaiting_import = {*PASSING, *ON_VALUES}


def _entry(function: Any) -> tuple[Any, bool] | None:
    for name in _awaiting_import & sys.modules.keys():
        if not getattr((module := sys.modules[name]).__spec__, "_initializing", False):
            for table in (PASSING, ON_VALUES):
                for listed in (getattr(module, x) for x in table.get(name, "").split()):
                    _listed[id(listed)] = listed, table is PASSING
            _awaiting_import.discard(name)
    return _listed.get(id(function))


def passes_tensors(function: Any) -> bool:
    if isinstance(function, type) and (issubclass(function, BaseException) or hasattr(function, "_fields")):
        return True
    return (entry := _entry(function)) is not None and entry[1]


def has_form(function: Any) -> bool:
    return type(function).__hash__ is not None and override_for(function) is not None


def is_pure(function: Any) -> bool:
    if _entry(function) is not None or passes_tensors(function) or has_form(function):
        return True
    if isinstance(function, type):
        return issubclass(function, np.generic)
    if type(function) is np.ufunc:
        return "O" not in "".join(function.types[:1])  # `frompyfunc` makes one of any Python
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    if type(owner) is np.ufunc:
        return is_pure(owner)
    kind = owner if isinstance(owner, type) else type(owner)
    is_own_method = type(function) is not types.MethodType or kind in CLASSES
    return issubclass(kind, CLASSES) and is_own_method and getattr(function, "__name__", "") not in IMPURE_METHODS
