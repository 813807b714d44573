"""The Python side of `runtime.ll`: its layouts, the symbols that it needs, and its helper threads.

A frame is the arena, the caller's thread state and identity, the floating-point flags, then a pointer for each object.
A plan is the number of objects, whether to release the GIL, then a scalar type, a dtype and a size for each object.
The fields of an array and of a scalar are read where NumPy's and CPython's C interfaces put them.
"""

from __future__ import annotations

import ctypes
import functools
import importlib.resources
import os
import string
import sys
from collections.abc import Sequence

import numpy as np

from tracer.engines.native.host import address_of, c_library, capsule_pointer
from tracer.engines.native.ir import DType, Status
from tracer.engines.native.llvm import jit
from tracer.settings import config
from tracer.threads import at_fork, fork_lock

FRAME_HEAD = 4
FLAGS = {"divide": 1, "over": 2, "under": 4, "invalid": 8}
DECLARATIONS = """
declare i64 @enter(ptr, ptr, ptr, ptr, ptr)
declare i64 @poll(ptr)
declare i64 @share(ptr, ptr, ptr, i64)
declare i64 @call_back(ptr, ptr, ptr)
declare void @keep_flags(ptr)
"""
_SHARED = ("enter", "poll", "share", "call_back", "keep_flags")

_MOST_HELPERS = 63  # a loop has few more pieces than that
_GET_FLAGS = 28  # the place of `PyUFunc_getfperr` in NumPy's table of C functions
_PYTHON_API = """
    PyTuple_GetItem PyEval_SaveThread PyEval_RestoreThread PyErr_CheckSignals
    PyThread_get_thread_ident PyThread_acquire_lock PyThread_release_lock
    """.split()


def plan(objects: Sequence[tuple[type | None, DType, int]], releases_gil: bool) -> np.ndarray:
    rows = ((id(scalar_type) if scalar_type else 0, id(dtype), size) for scalar_type, dtype, size in objects)
    return np.array([len(objects), releases_gil, *(word for row in rows for word in row)], np.int64)


class Runtime:
    def __init__(self) -> None:
        names = ("busy", "unclaimed", "unfinished", "helpers", "job", "seats")
        words = np.zeros(8 * (len(names) + _MOST_HELPERS + 1), np.int64)
        self._pool = words[-words.ctypes.data % 64 // 8 :][: words.size - 8].reshape(-1, 8)  # a cache line for each
        self._wanted, self._seats = self._pool[names.index("helpers")], self._pool[names.index("seats") :]
        self._started = 0
        symbols = {name: line.ctypes.data for name, line in zip(names, self._pool, strict=False)}
        symbols |= {name: address_of(getattr(ctypes.pythonapi, name)) for name in _PYTHON_API}
        table = capsule_pointer(np._core._multiarray_umath._UFUNC_API)  # type: ignore[attr-defined]
        symbols["take_flags"] = ctypes.cast(table, ctypes.POINTER(ctypes.c_void_p))[_GET_FLAGS]
        is_windows = sys.platform == "win32"
        symbols["yield"] = address_of(ctypes.CDLL("kernel32").SwitchToThread if is_windows else c_library().sched_yield)
        text = string.Template(
            importlib.resources.files(__package__).joinpath("runtime.ll").read_text()
        ).safe_substitute(
            object_head=object.__basicsize__,
            ndarray=id(np.ndarray),
            contiguous_and_aligned=0x101,
            flag_bits=len(FLAGS),
            irregular=Status.IRREGULAR << len(FLAGS),
            interrupted=Status.INTERRUPTED,
        )
        self._library = jit.link([text], symbols, (*_SHARED, "help"), optimise=False)  # it is written tightly
        self.symbols = {name: self._library[name] for name in _SHARED}
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # helpers run its code until the process ends
        at_fork(after_in_child=self._forget_helpers)

    def start_helpers(self) -> None:
        """They are threads of the operating system that never run Python, so the interpreter does not wait for them."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        wanted = min((config.threads or cores) - 1, _MOST_HELPERS)
        new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
        start = ctypes.PYFUNCTYPE(ctypes.c_ulong, *[ctypes.c_void_p] * 2)(
            ("PyThread_start_new_thread", ctypes.pythonapi)
        )
        with fork_lock:
            for seat in range(self._started, wanted):
                self._seats[seat, 1] = lock = new_lock()
                ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 1)
                start(self._library["help"], seat)
                self._started = seat + 1
            self._wanted[0] = wanted

    def _forget_helpers(self) -> None:
        """A child is often one of a pool, so it gets helpers only when it compiles something of its own."""
        self._pool[:], self._started = 0, 0


def runtime() -> Runtime:
    with fork_lock:
        return _runtime()


_runtime = functools.cache(Runtime)
