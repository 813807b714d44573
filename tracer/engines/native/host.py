"""What this machine offers: its processor, and the C functions that compiled code may call."""

from __future__ import annotations

import ctypes
import functools
import importlib
import sys
from typing import Any, NamedTuple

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


@functools.cache
def vector_function(name: str, arity: int, itemsize: int) -> tuple[str, int] | None:
    """The name and address of the function that takes a whole register, where glibc has one."""
    symbol = f"_ZGV{host().vector_abi}N{host().vector_bytes // itemsize}{'v' * arity}_{name}"
    try:
        return symbol, address_of(getattr(ctypes.CDLL("libmvec.so.1"), symbol))
    except (OSError, AttributeError):
        return None


def _capsule_name(capsule: Any) -> bytes | None:
    return ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)  # type: ignore[no-any-return]


def capsule_pointer(capsule: Any) -> int:
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, _capsule_name(capsule)))


@functools.cache
def scipy_function(name: str, arity: int) -> int | None:
    """The address of SciPy's own code for a special function of doubles. It takes one more argument, an int."""
    wanted = f"double ({'double, ' * arity}int __pyx_skip_dispatch)".encode()
    for exported, capsule in importlib.import_module("scipy.special.cython_special").__pyx_capi__.items():
        if exported.removeprefix("__pyx_fuse_").lstrip("0123456789_") == name and _capsule_name(capsule) == wanted:
            return capsule_pointer(capsule)
    return None
