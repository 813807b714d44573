"""Subclasses of ndarray keep their classes, attributes and arithmetic, and a derivative passes through them."""

import copy

import numpy as np
import pytest

import tracer
from tests.support import assert_same, numeric_gradient, replayed

p = np.array([0.3, 1.1, 0.7])
readings = np.ma.masked_invalid([1.0, np.nan, 2.0])
image = np.ma.masked_greater(np.arange(1.0, 7).reshape(2, 3) % 5 + 0.5, 4)


class Bare(np.ndarray):
    pass


class Field(np.ndarray):
    def __new__(cls, values, spacing=1.0):
        made = np.asarray(values).view(cls)
        made.spacing = spacing
        return made

    def __array_finalize__(self, parent):
        self.spacing = getattr(parent, "spacing", 1.0)

    def integral(self):
        return self.sum() * self.spacing

    @property
    def slope(self):
        return np.diff(self) / self.spacing


class Allocated(np.ndarray):
    def __new__(cls, n):
        return super().__new__(cls, (n,))

    def __init__(self, n):
        self[...] = 1.0


class Lengths(np.ndarray):
    """Keeps a power of metres by `__array_ufunc__`, and joins by `__array_function__`."""

    def __array_finalize__(self, parent):
        self.power = getattr(parent, "power", 1)

    def __array_ufunc__(self, ufunc, method, *inputs, out=None, **kwargs):
        powers = [getattr(x, "power", 0) for x in inputs]
        if ufunc in (np.add, np.subtract) and len(set(powers)) > 1:
            raise ValueError("the units differ")
        inputs = [x.view(np.ndarray) if isinstance(x, Lengths) else x for x in inputs]
        result = np.asarray(super().__array_ufunc__(ufunc, method, *inputs, **kwargs)).view(Lengths)
        result.power = sum(powers) if ufunc is np.multiply else powers[0]
        return result

    def __array_function__(self, function, types, args, kwargs):
        if function is np.concatenate:
            return 2 * np.concatenate([np.asarray(x) for x in args[0]]).view(Lengths)
        return super().__array_function__(function, types, args, kwargs)


class Forgetful(np.ndarray):
    def __array_wrap__(self, array, context=None, return_scalar=False):
        return np.array(array)

    def __getitem__(self, key):
        return np.array(self)[key]


class OneBased(np.ndarray):
    def __getitem__(self, position):
        return super().__getitem__(position - 1)


class Wrapper:
    """No subclass, but it hands on to an array."""

    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array

    __setitem__ = property(lambda self: self.array.__setitem__)
    __rmul__ = property(lambda self: self.array.__rmul__)


def wrapped(p):
    wrapper = Wrapper(np.ones(3))
    wrapper[1:] = p[1:] ** 2
    return np.dot(p, wrapper) * np.exp(wrapper) + p * wrapper + 2.0 * wrapper


weights = Field([1.0, 2.0, 4.0], 0.5)


def written(p):
    field = Field(np.zeros(4), p[0])
    field[1:] = p
    part = field[2:]
    part *= p[1]
    return field


def written_through_base(p):
    base = np.ones(3)
    field = base.view(Field)
    base *= p
    return field


def allocated(p):
    made = Allocated(3)
    made += p**2
    return made


def masked_and_written(p):
    values = np.ma.zeros(4)
    values[:3] = p**2
    values[1] = np.ma.masked
    values += p[0]
    values /= np.array([1.0, 2.0, 0.0, 4.0])
    return values


def added_in_place(p):
    total = p**2
    total += Field(p)
    return total


CASES = {
    "a view": lambda p: np.sum(p.view(Bare) ** 2),
    "attributes and methods": lambda p: Field(p**2, p[0]).integral() + Field(p, p[1]).slope,
    "an outer one": lambda p: (p * weights).slope * (weights @ p) - np.exp(weights * p[0])[1:],
    "views and copies": lambda p: copy.deepcopy(Field(p, 3.0)).reshape(3, 1).T.astype(float)[:, ::-1].copy(),
    "functions that keep the class": lambda p: np.clip(np.roll(Field(p, 2.0), 1), 0.5, 1) + np.zeros_like(weights),
    "functions that drop it": lambda p: np.where(p > 0.5, np.concatenate([Field(p), weights])[1:4], np.array(weights)),
    "linear algebra": lambda p: np.linalg.solve(np.eye(3) + np.outer(p, p), Field(p, 2.0)) * np.std(Field(p)),
    "types": lambda p: p * isinstance(Field(p), Field) * (type(p * weights) is Field) * len(Field(p)),
    "iteration": lambda p: sum(row.integral() for row in Field(np.outer(p, p), 2.0)) + float(Field(p).max()),
    "written": written,
    "written through its base": written_through_base,
    "allocated": allocated,
    "added in place": added_in_place,
    "__array_ufunc__": lambda p: (
        (p * p.view(Lengths) * p.view(Lengths)).sum() + np.mean(p.view(Lengths) * p.view(Lengths))
    ),
    "__array_function__": lambda p: np.diff(np.concatenate([p.view(Lengths), (p**2).view(Lengths)])),
    "__array_wrap__": lambda p: np.einsum("i,i->i", p.view(Forgetful), p) * p.view(Forgetful) + p.view(Forgetful)[0],
    "__getitem__": lambda p: p.view(OneBased)[1] * p.view(OneBased)[3],
    "a wrapper": wrapped,
    "a matrix": lambda p: (np.matrix(np.outer(p, p) + np.eye(3)).I * np.matrix(p).T) * p[0],
    "a matrix on the right": lambda p: (p * np.matrix(np.arange(9.0).reshape(3, 3)) ** 2).sum(axis=0)[0],
    "a matrix by parts": lambda p: np.ravel(np.matrix([[p[0], 1], [2, p[1]]]) ** 2) * np.trace(np.asmatrix(np.diag(p))),
    "masked data": lambda p: np.ma.mean((readings - p[0] * np.arange(3)) ** 2) * p[1],
    "masked on the right": lambda p: np.sum(np.abs(p**2 - readings) / readings),
    "masked arithmetic": lambda p: -(np.exp(readings * p) ** p[0]) / (1 + p),
    "masked by a condition": lambda p: np.ma.masked_where(p > 1, p**2) * np.ma.masked_less(p, 0.5).count(),
    "masked by a domain": lambda p: np.ma.log(p - 0.5) + np.ma.sqrt(1 - p),
    "masked invalid": lambda p: np.ma.masked_invalid(p * [1, np.nan, 2]).sum() + np.ma.array(p, mask=[1, 0, 0]).prod(),
    "filled and compressed": lambda p: (readings * p).filled(p[0])[1:] * (readings + p).compressed(),
    "masked statistics": lambda p: (x := image * p).std() + x.var(ddof=1) + x.max() + np.min(x) + np.ma.median(x),
    "masked along an axis": lambda p: (image * p).mean(axis=0) + (image**p).sum(0) + np.ma.average(image, 0, p[:2]),
    "masked and rearranged": lambda p: np.ma.concatenate([(image * p).T.ravel(), np.diff(image * p, axis=0)[0]])[1:],
    "masked products": lambda p: np.ma.dot(image, p) + np.ma.cumsum(readings * p)[2] + np.ma.where(p > 1, p, 0)[:2],
    "masked and written": masked_and_written,
    "data and mask": lambda p: np.ma.getdata(p) * (image * p).data * ~np.ma.getmaskarray(image * p),
}


def total(result):
    values = np.asarray(np.ma.filled(result, 0.0)).ravel()
    return np.sum(np.sin(values * (1 + np.arange(values.size))))


def assert_alike(found, expected):
    assert type(found) is type(expected)
    assert_same(np.ma.getmaskarray(found), np.ma.getmaskarray(expected))
    assert_same(np.asarray(np.ma.filled(found, 0)), np.asarray(np.ma.filled(expected, 0)))
    if isinstance(expected, Field):
        assert vars(found).keys() == vars(expected).keys()
    for name in ("spacing", "power"):
        assert_same(getattr(found, name, None), getattr(expected, name, None))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("f", CASES.values(), ids=CASES)
def test_result_and_gradient_are_those_of_numpy(f):
    def scored(p):
        return total(result := f(p)), result

    step = tracer.value_and_grad(scored, has_aux=True)
    traced = tracer.function(step, engine="graph")
    for run, point in ((step, p), (traced, p), (traced, p * 1.01)):
        (_, result), gradient = run(point.copy())
        assert_alike(result, f(point.copy()))
        assert_same(gradient, numeric_gradient(lambda p: total(f(p)), point), rtol=1e-5, atol=1e-6)
    assert traced.explain().traces == 1


def mixed(p):
    return np.mean((readings - p) ** 2) * Field(p, p[0]).integral() * np.ma.log(p - 0.5).filled(0).sum()


def test_every_engine(engine):
    assert_same(replayed(tracer.grad(mixed))(p), numeric_gradient(mixed, p), rtol=1e-6)


def test_other_transforms():
    def f(p):
        return np.sum(np.ma.filled((readings - p) * p, 0)) * Field(p, p[0]).integral()

    points, slope = np.array([p, 2 * p]), tracer.grad(f)
    assert_same(tracer.vmap(slope)(points), np.array([slope(x) for x in points]))
    assert_same(tracer.vmap(lambda row: row.integral())(Field(points, 2.0)), 2 * points.sum(1))
    assert_same(tracer.grad(lambda p: tracer.numerical(np.ma.mean)(readings * p))(p), np.array([0.5, 0, 1]), rtol=1e-8)
    assert_same(tracer.jvp(mixed, (p,), (p,))[1], tracer.grad(mixed)(p) @ p)
    assert_same(tracer.hessian(mixed)(p) @ p, numeric_gradient(lambda x: tracer.grad(mixed)(x) @ p, p), rtol=1e-6)


def test_a_loop_that_carries_one_rolls():
    def f(p):
        field = Field(p, 0.1)
        for _ in range(200):
            field = field - 0.01 * field.spacing * field**2
            field[1:] -= 0.001 * field.slope
            field.spacing += 1e-3 * p[0]
        return field.integral()

    traced = tracer.function(tracer.grad(f), engine="graph")
    assert_same(traced(p), numeric_gradient(f, p), rtol=1e-6)
    assert "rolled" in traced.explain().loops.values()


def test_data_that_changes_becomes_an_input():
    def f(p, data, field):
        return np.mean((data - p) ** 2) * (field * p).integral()

    traced, rng = tracer.function(tracer.grad(f)), np.random.default_rng(0)
    for i in range(12):
        given = np.ma.array(rng.random(3), mask=np.arange(3) == i % 3), Field(rng.random(3), rng.random())
        assert_same(traced(p, *given), numeric_gradient(lambda p: f(p, *given), p), rtol=1e-6)  # noqa: B023
    assert traced.explain().traces == 2


def test_changes_to_an_outer_one_are_seen():
    data, field = readings.copy(), weights.copy()
    f = lambda p: np.sum(data * p) + (field * p).integral() + np.linalg.norm(field) + np.ma.median(data)
    traced = tracer.function(f)
    for change in (
        lambda: None,
        lambda: data.__setitem__(0, np.ma.masked),
        lambda: data.__setitem__(1, 5.0),
        lambda: field.fill(3.0),
        lambda: setattr(field, "spacing", 7.0),
    ):
        change()
        assert_alike(traced(p), f(p))


@pytest.mark.parametrize("wrap", [lambda f: f, tracer.function])
def test_an_outer_one_is_written(wrap):
    field, twin = weights.copy(), weights.copy()

    def step(p, field):
        field *= p
        field.spacing = field.spacing + p[0]
        return field.integral()

    traced = wrap(tracer.grad(step))
    for _ in range(4):
        expected = numeric_gradient(lambda p: step(p, twin.copy()), p)
        step(p, twin)
        assert_same(traced(p, field), expected, rtol=1e-6)
        assert_alike(field, twin)


@pytest.mark.parametrize("wrap", [lambda f: f, tracer.function])
def test_derivative_with_respect_to_one(wrap):
    slope = wrap(tracer.grad(lambda field: (field**2).integral()))
    for scale in (1.0, 2.0, 3.0):
        assert_same(slope(weights * scale), np.array([1.0, 2.0, 4.0]) * scale)
    assert_same(wrap(tracer.grad(lambda x: np.mean(x**2)))(readings), np.array([1.0, 0.0, 2.0]))
    assert_same(tracer.jvp(np.mean, (readings,), (p,))[1], 0.5)


def test_the_class_raises_its_own_errors():
    with pytest.raises(ValueError, match="the units differ"):
        tracer.grad(lambda p: np.sum(p.view(Lengths) + p))(p)


def test_a_host_call_gets_a_real_one(capsys):
    traced = tracer.function(lambda p: print(repr(readings * p), Field(p)))
    for point in (p, 2 * p):
        traced(point)
        assert capsys.readouterr().out == f"{readings * point!r} {Field(point)}\n"


def test_a_mask_is_not_dropped_from_a_result():
    with pytest.raises(tracer.TracerError, match=r"(?s)MaskedArray.*filled"):
        tracer.jacobian(lambda p: readings * p)(p)
