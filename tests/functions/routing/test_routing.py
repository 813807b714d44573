"""Call routing: what NumPy's protocols cannot see, in every place that users write it."""

import collections
import contextlib
import copy
import dataclasses
import functools
import importlib
import inspect
import math
import numbers
import operator
import sys
import traceback
import typing
from math import exp as scalar_exp

import numpy as np
import pandas as pd
import pytest
import scipy.interpolate
import scipy.signal
import scipy.stats
from IPython.core.interactiveshell import InteractiveShell
from numpy import array as make

import tracer
from tests.support import assert_same, numeric_gradient, replayed

x = np.array([0.4, 0.7, 1.1])
plain = np.arange(9.0).reshape(3, 3)


def hidden(x):
    """Something that only routing can trace."""
    return make([x[0] * x[1], math.sin(x[2])]).sum()


class Base:
    def value(self):
        return hidden(self.x)

    @property
    def level(self):
        return hidden(self.x)


class Derived(Base):
    def __init__(self, x):
        self.x, self.__private = x, np.zeros(2)
        self.__private[0] = x[0]

    def value(self):
        return super().value() * self.__private.sum()

    @property
    def level(self):
        return super().level * float(self.x[0])

    @level.setter
    def level(self, value):
        self.x = np.array([value, 1.0, value])

    @functools.cached_property
    def once(self):
        return hidden(self.x)

    def __getattr__(self, name):
        if name != "missing":
            raise AttributeError(name)
        return hidden(self.x)

    def __iter__(self):
        yield from (hidden(self.x), 2.0)

    def __enter__(self):
        return hidden(self.x)

    def __exit__(self, *error):
        pass

    def __array__(self, dtype=None, copy=None):
        return np.array([self.x[0], self.x[2]])

    def __abs__(self):
        return hidden(self.x)

    def __float__(self):
        return float(hidden(self.x))

    def __call__(self, k):
        return scalar_exp(self.x[k])

    def __getitem__(self, k):
        return math.cos(self.x[k])

    def __add__(self, other):
        return hidden(self.x + other.x)

    def __rmul__(self, k):
        return k * hidden(self.x)

    def __neg__(self):
        return -hidden(self.x)

    @staticmethod
    def static(x):
        return hidden(x)

    @classmethod
    def made(cls, x):
        return cls(np.asarray(x) * 2)


@dataclasses.dataclass
class Record:
    x: np.ndarray
    buffer: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(3))

    def __post_init__(self):
        self.buffer += self.x
        self.pair = np.array([self.x[0], self.x[1]])


def doubling(f):
    @functools.wraps(f)
    def wrapper(*args):
        return 2 * f(*args)

    return wrapper


@doubling
@np.errstate(all="ignore")
def decorated(x):
    return hidden(x)


@functools.singledispatch
def dispatched(x):
    return hidden(x)


@contextlib.contextmanager
def scaled(x):
    yield hidden(x)


def with_block(x):
    with scaled(x) as k:
        return k * x[0]


def recursive(x, n=3, *, k=2.0):
    return hidden(x) if n == 0 else k * recursive(np.sin(x), n - 1)


def statements(x):
    total: float = 0.0
    match {"kind": np.pi, "x": x}:
        case {"kind": np.pi, "x": y}:
            total += float(y[0])
    assert isinstance(x, np.ndarray) and type(x) is np.ndarray and not isinstance(x[0], np.ndarray)
    assert isinstance(total, float) and np.isscalar(x[0]) and not hasattr(x[0], "__len__")
    a, b = (n := len(x)) * [0.0], plain[0] + 1
    a[1] = x[n - 1]
    b[1:] *= x[:2]

    class Local:
        def get(self):
            return np.mean(a)

    return total + Local().get() + b.sum() + sum(v for v in x.tolist()) + x[0].item()


def special_methods(x):
    thing = Derived(x)
    thing.level *= 2
    a, b = thing
    with thing as k:
        return a * b + k + sum(thing) + max(*thing) + sum(v for v in thing) + abs(thing) + float(thing)


@typing.runtime_checkable
class HasShape(typing.Protocol):
    shape: tuple


def type_tests(x):
    assert isinstance(x, HasShape)
    assert isinstance(x[0], numbers.Real) and not isinstance(x[0], collections.abc.Iterable)
    assert x.__class__ is np.ndarray and getattr(x[0], "__len__", None) is None and x.flags.c_contiguous
    assert type(x[0].item().real) is float
    match x, x[0], Record(x):
        case np.ndarray(ndim=1), float(k), Record(y):
            return k * y[1]
    return 0.0


def copies(x):
    arrays = [copy.deepcopy({"u": plain})["u"][0], abs(plain)[1], sum([plain, plain])[2], np.linalg.eigh(plain)[0]]
    for array in arrays:
        array += x
    return np.prod(arrays[:2]) + np.sum(arrays)


def objects(x):
    ragged, square = np.array([x[:1], x], dtype=object), np.array([[x[0], 1], [0, x[1]]], dtype=object)
    return ragged[1].prod() + np.linalg.det(square.astype(float)) + np.array(square.dot(square), float).sum()


table = pd.DataFrame({"t": [0.0, 1.0, 2.0, 4.0], "y": [1.0, np.nan, 2.0, 0.5]}, index=list("abcd"))


class Percent:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values

    def __array_ufunc__(self, ufunc, method, *inputs):
        return ufunc(*(self.values / 100 if value is self else value for value in inputs))


def increased(a, b):
    a += b
    return a


def residuals(x):
    r = table.y - x[0] * table.t - np.multiply(table.t**2, x[1])
    r += x[2]
    total = np.zeros(4)
    total += table.t * x[0]
    return r.std() + np.std(r) + np.exp(-r).mean() + np.sum(r**2) + np.where(table.t > 1, r, 0) @ total


first, second = (lambda x: np.array([x[0]]).sum()), (lambda x: np.array([x[1] ** 2]).sum())

PLACES = {
    "function": hidden,
    "lambdas on one line": lambda x: first(x) + 3 * second(x),
    "method": lambda x: Derived(x).value(),
    "property": lambda x: Derived(x).level,
    "__call__ and subscript": lambda x: Derived(x)(1) + Derived(x)[2],
    "operators": lambda x: (Derived(x) + Derived(x)) + 2 * Derived(x) + -Derived(x),
    "static and class methods": lambda x: Derived.static(x) + Derived.made(x).value(),
    "dataclass": lambda x: Record(x).pair.prod(),
    "replaced dataclass": lambda x: dataclasses.replace(Record(x), x=2 * x).buffer.prod(),
    "special methods": special_methods,
    "other attributes": lambda x: Derived(x).once + Derived(x).missing + getattr(Derived(x), "le" + "vel"),
    "type tests": type_tests,
    "copies": copies,
    "arrays of objects": objects,
    "array-likes": lambda x: np.asarray(Derived(x)).prod() + np.mean(collections.deque(x)) + np.prod(x.flat),
    "enumeration": lambda x: np.testing.assert_array_less(0, x) or sum(i * v for (i,), v in np.ndenumerate(x)),
    "pandas": residuals,
    "frozen distribution": lambda x: scipy.stats.norm(x[0], scale=x[1]).logpdf(x).sum(),
    "a signature": lambda x: x.sum() * len(inspect.getfullargspec(Derived(x).__init__).args),
    "decorated": decorated,
    "singledispatch": lambda x: dispatched(x),
    "context manager": with_block,
    "partial": functools.partial(recursive, k=0.5),
    "callbacks": lambda x: (
        sum(map(math.exp, x)) + functools.reduce(lambda a, b: math.hypot(a, b), x) + max(map(float, x))
    ),
    "statements": statements,
    "plain arrays": lambda x: plain.dot(x)[1] + plain[np.argmax(x)] @ x + np.r_[x, 1.0, x[0]].prod() + np.float64(x[0]),
    "lists in calls": lambda x: np.sum([x[0], x[1]]) + np.exp([x[0], 1.0]).sum() + np.linalg.norm((x[0], x[2])),
    "operator module": lambda x: operator.mul(x, x).sum(),
}


@pytest.mark.parametrize("f", PLACES.values(), ids=PLACES)
def test_routing_reaches(f):
    expected = f(x), numeric_gradient(f, x)
    for both in (tracer.value_and_grad(f), replayed(tracer.value_and_grad(f), "graph")):
        assert_same(both(x), expected, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize(
    "make",
    [
        scipy.interpolate.CubicSpline,
        functools.partial(scipy.interpolate.CubicSpline, bc_type="periodic"),
        scipy.interpolate.PchipInterpolator,
        functools.partial(scipy.interpolate.interp1d, fill_value="extrapolate"),
        functools.partial(scipy.interpolate.interp1d, fill_value=(5, 7), bounds_error=False),
    ],
)
def test_interpolators_at_traced_points(make):
    curve = make([0.5, 0.6, 0.9, 1.0], [1.0, 3.0, -2.0, 1.0])
    f = lambda x: np.sum(curve(x) ** 2) + curve(x[1])
    assert_same(replayed(tracer.value_and_grad(f), "graph")(x), (f(x), numeric_gradient(f, x)), rtol=1e-6)


def test_nditer_hands_on_traced_objects():
    def f(x):
        boxed = np.empty(2, object)
        boxed[0], boxed[1] = x, x * x
        return sum(np.sum(part.item()) for part in np.nditer(boxed, flags=["refs_ok"]))

    assert_same(replayed(tracer.grad(f), "graph")(x), 1 + 2 * x)


def test_fresh_arrays_act_as_real_ones():
    def f(x):
        a = np.linspace(0, 1, 6)
        a.shape = (2, 3)
        b = np.arange(6.0)
        np.random.default_rng(0).shuffle(b)
        b[:2].sort()
        text = f"{a.flags.c_contiguous} {a.strides} {b} {a.tobytes()[:1]} {np.array(['a', 'b'])[np.arange(1)]}"
        lookup = {"k": 2}[np.array(["k"])[0]] + [1, 2][np.ones(2, int)[0]] + len(text) + len(memoryview(b))
        return np.sum(x * a) * lookup + scipy.signal.upfirdn([1.0, 0.5], b)[2] + a.view(np.int64)[0, 0]

    assert_same(tracer.value_and_grad(f)(x), (f(x), numeric_gradient(f, x)), rtol=1e-6, atol=1e-6)


def test_notebook_cells():
    shell = InteractiveShell()
    cell = "import numpy as np, tracer\ndef helper(x):\n    return np.array([x, {}]).sum(axis=0)\n"
    shell.run_cell(cell.format("x * x"), store_history=True).raise_error()
    shell.run_cell("f = tracer.function(tracer.grad(lambda x: helper(x)))", store_history=True).raise_error()
    assert shell.user_ns["f"](3.0) == 7.0
    shell.run_cell(cell.format("x**3"), store_history=True).raise_error()
    assert shell.user_ns["f"](3.0) == 28.0


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Import a module from a folder like the one that pip installs into."""
    folder = tmp_path / "site-packages"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)

    def install(source):
        (folder / "their_package.py").write_text(source)
        return importlib.import_module("their_package"), folder / "their_package.py"

    yield install
    sys.modules.pop("their_package", None)


SOURCE = "import numpy as np\ndef f(x):\n    return np.array([x, 2 * x]).sum()\ndef g(x):\n    return 2 * x\n"


def test_an_installed_package(installed):
    assert tracer.grad(installed(SOURCE)[0].f)(1.0) == 3.0


@pytest.mark.parametrize(
    "edit",
    [
        lambda s: s.replace("2 *", "5 *"),
        lambda s: s.replace("2 *", "2 +"),
        lambda s: s.replace("2 * x", "x * 2"),
        lambda s: "def (",
    ],
)
def test_an_edited_file_never_runs(installed, edit):
    module, path = installed(SOURCE)
    path.write_text(edit(SOURCE))
    assert tracer.grad(module.g)(1.0) == 2.0
    with pytest.raises(tracer.TracerError, match="gradient would be lost"):
        tracer.grad(module.f)(1.0)


@pytest.mark.parametrize("body", ["np.array([x[0], x[1]]).sum()", "math.exp(x[0])", "np.zeros(2).__setitem__(0, x[0])"])
def test_without_source_what_protocols_miss_is_refused(body):
    with pytest.raises(tracer.TracerError, match="gradient would be lost"):
        tracer.grad(eval(f"lambda x: {body}"))(x)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (x[0] * table.t).add(table.t[::-1], fill_value=0).sum(),
        lambda x: (x * Percent(plain[1])).sum(),
        lambda x: np.add(x, Percent(plain[1])).sum(),
        lambda x: increased(table.t.copy(), x[0]).sum(),
        lambda x: (x[0] * table.y).median(),
    ],
)
def test_arithmetic_that_a_bare_array_would_get_wrong_is_refused(f):
    with pytest.raises(tracer.TracerError, match=r"test_routing.py:\d+"):
        tracer.grad(f)(x)
    assert_same(tracer.function(f)(x), f(x))


def test_an_untraced_call_is_named():
    with pytest.raises(tracer.TracerError, match=r"(?s)`scipy.signal.upfirdn`.*test_routing.py:\d+ .*custom_vjp"):
        tracer.grad(lambda x: scipy.signal.upfirdn([1.0, 0.5], x).sum())(x)


def test_tracebacks_and_debuggers_see_the_users_own_lines():
    def f(x):
        y = x * 2
        assert (sys._getframe().f_lineno - f.__code__.co_firstlineno, sorted(locals())) == (2, ["f", "x", "y"])
        return y + np.ones(7)

    with pytest.raises(ValueError, match="broadcast") as caught:
        tracer.grad(f)(x)
    assert ("f", "return y + np.ones(7)") in [(frame.name, frame.line) for frame in traceback.extract_tb(caught.tb)]
