"""What this machine offers: its processor, and the C functions that compiled code may call."""

from __future__ import annotations

import ctypes
import functools
import sys
from typing import Any, NamedTuple

import numpy as np

from tracer.engines.native.ir import FLOAT, DType, UfuncLoop
from tracer.interop.lazy import LazyModule

binding = LazyModule("llvmlite.binding")


class Host(NamedTuple):
    cpu: str
    features: str
    vector_bytes: int
    vector_registers: int
    vector_abi: str
    """The letter for this kind of vector in the names of glibc's vector functions."""


@functools.cache
def host() -> Host:
    features = binding.get_host_cpu_features()
    kinds = {"avx512f": (64, 32, "e"), "avx2": (32, 16, "d"), "sse2": (16, 16, "b")}
    vectors = next((kind for feature, kind in kinds.items() if features.get(feature)), (16, 32, "n"))
    return Host(binding.get_host_cpu_name(), features.flatten(), *vectors)


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@functools.cache
def c_library() -> ctypes.CDLL:
    """The C library with its mathematics, which the interpreter has loaded."""
    return ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)


def c_name(name: str, dtype: DType) -> str:
    """That of a function of C's `math.h` for this dtype: `exp` or `expf`."""
    return name if dtype == FLOAT else f"{name}f"


@functools.cache
def vector_function(name: str, arity: int, dtype: DType) -> tuple[str, int] | None:
    """The name and address of the function that takes a whole register, where glibc has one."""
    symbol = f"_ZGV{host().vector_abi}N{host().vector_bytes // dtype.itemsize}{'v' * arity}_{c_name(name, dtype)}"
    try:
        return symbol, address_of(getattr(ctypes.CDLL("libmvec.so.1"), symbol))
    except (OSError, AttributeError):
        return None


def _capsule_name(capsule: Any) -> bytes | None:
    return ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)  # type: ignore[no-any-return]


def capsule_pointer(capsule: Any) -> int:
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, _capsule_name(capsule)))


class _Ufunc(ctypes.Structure):
    """The start of `PyUFuncObject`, as NumPy's C interface declares it."""

    _fields_ = (
        ("head", ctypes.c_char * object.__basicsize__),
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        *((name, ctypes.POINTER(ctypes.c_void_p)) for name in ("functions", "data")),
        ("ntypes", ctypes.c_int),
    )


def ufunc_loop(ufunc: Any, inputs: tuple[DType, ...]) -> UfuncLoop | None:
    """The loop that a ufunc runs for these dtypes, if it lists one. The ufunc must outlive any code that calls it."""
    if type(ufunc) is not np.ufunc or ufunc.signature is not None:
        return None
    fields = _Ufunc.from_address(id(ufunc))
    if (fields.nin, fields.nout, fields.ntypes) != (ufunc.nin, ufunc.nout, ufunc.ntypes):
        return None
    for number, signature in enumerate(ufunc.types):
        given, results = (tuple(map(np.dtype, codes)) for codes in signature.split("->"))
        if given == inputs and fields.functions[number]:
            return UfuncLoop(fields.functions[number], (fields.data and fields.data[number]) or 0, inputs, results)
    return None
