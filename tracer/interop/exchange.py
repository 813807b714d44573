"""Other libraries' arrays, as NumPy sees them. None of those libraries is imported to recognise them."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from tracer.context import Handle
from tracer.errors import TracerTypeError
from tracer.interop.lazy import jnp
from tracer.spec import Array

_CPU = 1  # in the device types of DLPack


def is_pandas(value: Any) -> bool:
    return hasattr(type(value), "__pandas_priority__") and not isinstance(value, Handle)


def has_dlpack(value: Any) -> bool:
    """Whether `value` is an array that comes in by DLPack. NumPy's and JAX's need not."""
    kind = type(value)
    return (
        hasattr(kind, "__dlpack__")
        and not issubclass(kind, np.ndarray | np.generic | Handle)
        and not str(kind.__module__).startswith(("jax.", "jaxlib."))
    )


def refuse_random_key(value: Any) -> None:
    if str(getattr(value, "dtype", "")).startswith("key<"):
        raise TracerTypeError(
            "a JAX random key is not an array of numbers.",
            "Draw the numbers outside and pass them in, or pass jax.random.key_data(key).",
        )


def from_dlpack(value: Any) -> Array:
    """A read-only ndarray on the same memory, or on a copy if that memory is on another device."""
    if hasattr(value, "resolve_neg"):  # PyTorch puts off conjugating and negating, which DLPack cannot express
        value = value.resolve_conj().resolve_neg()
    try:
        if re.search("bfloat16|float8", str(getattr(value, "dtype", ""))):
            # NumPy's DLPack lacks these, and JAX's takes no gaps in memory.
            array = np.asarray(jnp.from_dlpack(value.contiguous() if hasattr(value, "contiguous") else value))
        else:
            array = np.from_dlpack(value, device=None if value.__dlpack_device__()[0] == _CPU else "cpu")
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise TracerTypeError(
            f"this {type(value).__module__}.{type(value).__name__} cannot be read by DLPack: {error}",
            "Pass a dense array of a dtype that NumPy has, detached from its own library's gradients.",
        ) from error
    array.flags.writeable = False
    return array
