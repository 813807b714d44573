"""One element of an array. The IR knows only real numbers, so a complex one is a pair of expressions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tracer.engines.native.ir import BOOL, FLOAT, Apply, Check, Const, DType, Expr, Extern, Status, real_dtype

Scalar: TypeAlias = Any
"""An `Expr` or a `Complex`. Formulas are written once for both."""


@dataclass
class Complex:
    real: Expr
    imag: Expr

    @property
    def dtype(self) -> DType:
        return np.dtype(f"c{2 * self.real.dtype.itemsize}")

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __mul__(self, other: Complex) -> Complex:
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Complex(a * c - b * d, a * d + b * c)

    def __truediv__(self, other: Complex) -> Complex:
        """Smith's method, which scales by the larger part of the divisor."""
        wide = abs(other.real) >= abs(other.imag)
        large, small = select(wide, other.real, other.imag), select(wide, other.imag, other.real)
        a, b = select(wide, self.real, self.imag), select(wide, self.imag, self.real)
        ratio = small / checked(large.ne(0), large)
        scale = 1 / (large + small * ratio)
        return Complex((a + b * ratio) * scale, select(wide, b - a * ratio, a * ratio - b) * scale)

    def __abs__(self) -> Expr:
        return libm("hypot", self.real, self.imag)

    def eq(self, other: Complex | int) -> Expr:
        other = other if isinstance(other, Complex) else constant(other, self.dtype)
        return self.real.eq(other.real) & self.imag.eq(other.imag)  # type: ignore[no-any-return]

    def ne(self, other: Complex | int) -> Expr:
        return ~self.eq(other)


def parts(x: Scalar) -> tuple[Expr, ...]:
    return (x.real, x.imag) if isinstance(x, Complex) else (x,)


def constant(value: Any, dtype: DType) -> Scalar:
    if dtype.kind == "c":
        return Complex(Const(value.real, real_dtype(dtype)), Const(value.imag, real_dtype(dtype)))
    return Const(value, dtype)


def select(condition: Expr, x: Scalar, y: Scalar) -> Scalar:
    """One of `x` and `y` may be a Python number."""
    x = x if isinstance(x, Expr | Complex) else constant(x, y.dtype)
    y = y if isinstance(y, Expr | Complex) else constant(y, x.dtype)
    if isinstance(x, Complex):
        return Complex(select(condition, x.real, y.real), select(condition, x.imag, y.imag))
    return Apply("select", (condition, x, y), x.dtype)


def checked(holds: Expr, x: Scalar, status: int = Status.FAILED) -> Scalar:
    """`x`, unless the kernel has to end because NumPy would raise or might answer otherwise."""
    if isinstance(x, Complex):
        return Complex(checked(holds, x.real, status), x.imag)
    return Apply(Check(status), (holds, x), x.dtype)


def applied(op: str, *operands: Expr) -> Expr:
    return Apply(op, operands, operands[0].dtype)


def libm(name: str, *operands: Expr) -> Expr:
    return Apply(Extern(name), operands, operands[0].dtype)


def bits(x: Expr) -> Expr:
    return Apply("bits", (x,), np.dtype(f"i{x.dtype.itemsize}"))


def is_nan(x: Scalar) -> Expr:
    return x.ne(x)  # type: ignore[no-any-return]


def is_finite(x: Scalar) -> Expr:
    if isinstance(x, Complex):
        return is_finite(x.real) & is_finite(x.imag)  # type: ignore[no-any-return]
    return abs(x) < np.inf if x.dtype.kind == "f" else Const(True, BOOL)


def finite(x: Scalar) -> Scalar:
    return checked(is_finite(x), x)


def converted(x: Scalar, dtype: DType) -> Scalar:
    """`astype`."""
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return x.ne(0)
    if dtype.kind == "c":
        real, imag, *_ = *parts(x), Const(0, x.dtype)
        return Complex(real.to(real_dtype(dtype)), imag.to(real_dtype(dtype)))
    x = parts(x)[0]
    if x.dtype.kind == "f" and dtype.kind in "iu":  # out of range, NumPy gives what its processor does
        wide, limits = x.to(FLOAT), np.iinfo(dtype)
        x = checked((wide > limits.min - 1.0) & (wide < limits.max + 1.0), x)
    return x.to(dtype)
