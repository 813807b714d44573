"""Symbolic sizes: integer polynomials in the unknown lengths of a graph's parameters."""

from __future__ import annotations

import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from tracer.errors import TracerError
from tracer.values.strictness import is_strict, lenient, leniently

SIZE_METHODS: dict[str, Callable[[Size], Any]] = {}
"""What a `Size` needs a trace for. `tracer.tracing` fills it."""

_anonymous = itertools.count()


@dataclass(eq=False)
class Symbol:
    """One unknown length. An anonymous one may turn out to equal another size."""

    name: str
    equals: Any = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbol) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Quotient:
    """A floor division that does not come out even."""

    dividend: Any
    divisor: Any

    @lenient
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quotient) and (self.dividend, self.divisor) == (other.dividend, other.divisor)

    def __hash__(self) -> int:
        return 0

    def __str__(self) -> str:
        return f"(({self.dividend})//{self.divisor})"


Terms = dict[tuple[Symbol | Quotient, ...], int]


class Size:
    """A length that is known only when the graph is called. Arithmetic with ints stays symbolic."""

    __slots__ = ("terms",)

    def __init__(self, terms: Terms) -> None:
        self.terms = terms

    @staticmethod
    def unknown(name: str | None = None) -> Size:
        return Size({(Symbol(name or f"?{next(_anonymous)}"),): 1})

    @property
    def symbol(self) -> Symbol | None:
        """The symbol that this size consists of, if it is no more than that."""
        match list(self.terms.items()):
            case [((Symbol() as symbol,), 1)]:
                return symbol
        return None

    def as_tensor(self) -> Any:
        """This size as a Python int of the running trace."""
        return SIZE_METHODS["as_tensor"](self)

    def evaluate(self, lengths: Mapping[str, Any]) -> Any:
        """Substitute what is known. The result is an int if that is everything."""

        def known(factor: Symbol | Quotient) -> Any:
            if isinstance(factor, Quotient):
                return evaluate(factor.dividend, lengths) // evaluate(factor.divisor, lengths)
            if factor.equals is not None:
                return evaluate(factor.equals, lengths)
            return lengths.get(factor.name, Size({(factor,): 1}))

        return sum(count * math.prod(map(known, factors)) for factors, count in self.terms.items())

    def __add__(self, other: Any) -> Any:
        if not _is_size(other):
            return self.as_tensor() + other
        total = Counter(self.terms)
        total.update(_terms(other))
        return _from_terms(total)

    def __mul__(self, other: Any) -> Any:
        if not _is_size(other):
            return self.as_tensor() * other
        product: Counter[Any] = Counter()
        for (left, m), (right, n) in itertools.product(self.terms.items(), _terms(other).items()):
            product[tuple(sorted(left + right, key=str))] += m * n
        return _from_terms(product)

    def __floordiv__(self, other: Any) -> Any:
        if not _is_size(other):
            return self.as_tensor() // other
        divisor = _terms(evaluate(other, {}))
        dividend = _terms(self.evaluate({}))
        if len(divisor) == 1:
            ((factors, count),) = divisor.items()
            if all(n % count == 0 and Counter(factors) <= Counter(term) for term, n in dividend.items()):
                return _from_terms(
                    {tuple((Counter(term) - Counter(factors)).elements()): n // count for term, n in dividend.items()}
                )
        return 1 if dividend == divisor else Size({(Quotient(self, other),): 1})

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rfloordiv__(self, other: Any) -> Any:
        return Size({(Quotient(other, self),): 1}) if _is_size(other) else other // self.as_tensor()

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __abs__(self) -> Any:
        return abs(self.as_tensor())

    def __rpow__(self, other: Any) -> Any:
        return other ** self.as_tensor()

    def __truediv__(self, other: Any) -> Any:
        return self.as_tensor() / other

    def __rtruediv__(self, other: Any) -> Any:
        return other / self.as_tensor()

    def __pow__(self, other: Any) -> Any:
        return math.prod([self] * other) if type(other) is int and other >= 0 else self.as_tensor() ** other

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return getattr(ufunc, method)(*(x.as_tensor() if type(x) is Size else x for x in inputs), **kwargs)

    def __eq__(self, other: object) -> bool:
        if not _is_size(other):
            return NotImplemented
        same = _terms(self.evaluate({})) == _terms(evaluate(other, {}))
        if not same and is_strict():
            self._refuse()
        return same

    def __hash__(self) -> int:
        if is_strict():  # a lookup among ints would miss without ever comparing
            self._refuse()
        return 0  # equality can change as anonymous sizes are unified

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TracerError(
            f"this code needs the actual number for the symbolic size {self}.",
            "Give that axis a fixed size in the Spec, or use tracer.function, which traces once per shape.",
        )

    __index__ = __int__ = __float__ = __bool__ = __lt__ = __le__ = __gt__ = __ge__ = __array__ = _refuse

    def __repr__(self) -> str:
        parts = [
            "*".join(([] if n == 1 and factors else [str(n)]) + list(map(str, factors)))
            for factors, n in sorted(_terms(self.evaluate({})).items(), key=lambda term: -len(term[0]))
        ]
        return "+".join(parts).replace("+-", "-") or "0"


def _is_size(value: Any) -> bool:
    return issubclass(type(value), Size | int) or (
        getattr(type(value), "__module__", "") == "numpy" and value.ndim == 0 and value.dtype.kind in "iu"
    )


def _terms(size: Any) -> Terms:
    if isinstance(size, Size):
        return size.terms
    return {(): operator.index(size)} if size else {}


def _from_terms(terms: Mapping[Any, int]) -> Any:
    kept = {factors: n for factors, n in terms.items() if n}
    return Size(kept) if any(kept) else kept.get((), 0)


def evaluate(value: Any, lengths: Mapping[str, Any]) -> Any:
    """`value` with lengths substituted for the sizes in it, looking into tuples and slices."""
    if isinstance(value, Size):
        return value.evaluate(lengths)
    if type(value) is tuple:
        return tuple(evaluate(part, lengths) for part in value)
    if type(value) is slice:
        return slice(*evaluate((value.start, value.stop, value.step), lengths))
    return value


def is_symbolic(shape: tuple[Any, ...]) -> bool:
    return Size in map(type, shape)


def mentions_size(value: Any) -> bool:
    """Whether there is a symbolic size in `value`, looking into tuples and slices."""
    if type(value) is slice:
        value = (value.start, value.stop, value.step)
    return any(map(mentions_size, value)) if type(value) is tuple else type(value) is Size


def unify(a: Any, b: Any) -> bool:
    """Whether two lengths are equal. An anonymous one is made equal, to be checked at each call."""
    if is_strict():
        return leniently(unify, a, b)  # type: ignore[no-any-return]
    if a == b:
        return True
    for size, other in ((b, a), (a, b)):
        size = evaluate(size, {})
        symbol = size.symbol if isinstance(size, Size) else None
        if symbol and symbol.name.startswith("?") and evaluate(other, {symbol.name: 0}) == other:
            symbol.equals = other
            return True
    return False


# A size may also be *measured*: the length of a slice within one trip of a loop, which an op of that trip gives.
# Its name holds a bound on it.


def measured(most: int) -> Size:
    return Size.unknown(f"#{next(_anonymous)}:{most}")


def bound_on(name: str) -> int | None:
    """For the name of a measured size, its bound."""
    return int(name.partition(":")[2]) if name.startswith("#") else None


def names_in(value: Any) -> set[str]:
    """The symbols in `value`, looking into tuples and slices."""
    if type(value) is Size:
        factors = (factor for term in _terms(value.evaluate({})) for factor in term)
        return set().union(*({x.name} if isinstance(x, Symbol) else names_in((x.dividend, x.divisor)) for x in factors))
    parts = (value.start, value.stop, value.step) if type(value) is slice else value
    return set().union(*map(names_in, parts)) if type(parts) is tuple else set()


def at_most(length: Any) -> Any:
    """`length` with the bound of each measured size in its place."""
    if type(length) is int:
        return length
    return evaluate(length, {name: most for name in names_in(length) if (most := bound_on(name)) is not None})
