"""LLVM's names for dtypes."""

from tracer.engines.native.ir import DType

_TYPES = {"b": {1: "i1"}, "f": {4: "float", 8: "double"}} | {
    kind: {n: f"i{8 * n}" for n in (1, 2, 4, 8)} for kind in "iu"
}


def type_of(dtype: DType, lanes: int = 0) -> str:
    element = _TYPES[dtype.kind][dtype.itemsize]
    return f"<{lanes} x {element}>" if lanes else element
