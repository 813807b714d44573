"""A cached trace never gives a stale answer: after each change, the next call agrees with the Python."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import functools
import gc
import json
import logging
import os
import random
import sys
import time
import tracemalloc
import types
import warnings

import numpy as np
import pytest
import scipy.interpolate
import scipy.optimize
import scipy.signal
import scipy.stats
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import tracer
from tests.support import assert_same, replayed

x = np.array([1.0, 2.0])


def module_from(source, tmp_path):
    """A module with a file of its own, whose globals a test can change."""
    path = tmp_path / "model.py"
    path.write_text(source)
    module = types.ModuleType("model")
    exec(compile(source, str(path), "exec"), vars(module))
    return module


STATE = """
import collections, dataclasses, enum, functools, operator, os, types
import numpy as np, scipy.interpolate
rate, count, table = 2.0, 3, np.array([1.0, 2.0])
base = np.arange(4.0)
frozen = base[:2]; frozen.flags.writeable = False
items, options, flags = [1.0, [2.0]], {"a": 1.0, "b": {"c": np.ones(2)}}, {1, 2}
space, queue = types.SimpleNamespace(k=1.0), collections.deque([1.0])
spline = scipy.interpolate.CubicSpline([0, 1, 2], [1.0, 3.0, 2.0])
boxed = np.array([np.ones(2), np.ones(3)], object)
def helper(x, k=2.0): return x * k
class Model:
    gain = 1.0
    def __init__(self): self.w, self._hidden, self.unused = np.ones(2), 1.0, []
    @property
    def hidden(self): return self._hidden * rate
    def __call__(self, x): return x * self.w * self.gain
    def __iter__(self): return iter([count])
@dataclasses.dataclass(slots=True)
class Slotted:
    k: float = 1.0
class Metres(float): pass
class Tagged(np.ndarray): pass
class Options(collections.UserDict): pass
class Mode(enum.Enum):
    FAST = [1.0]
def matched():
    match space:
        case types.SimpleNamespace(k=k): return k
length, tagged, wrapped, mode = Metres(1), np.ones(2).view(Tagged), Options(a=1.0), Mode.FAST
tagged.unit, values, get_k, settings = 1.0, options.values(), operator.attrgetter("k"), types.ModuleType("mine")
model, slotted, bound = Model(), Slotted(), functools.partial(helper, k=table)
"""
CHANGES = {
    "global": ("x * rate", "rate = 5.0"),
    "type of a global": ("x.astype(int) * count", "count = 3.0"),
    "sign of zero": ("np.copysign(x, items[0] - 1 or items[0] * 0)", "items[0] = -1.0"),
    "array in place": ("x * table", "table[0] = 7"),
    "array reduced by NumPy": ("x / table.sum()", "table[1] = 7"),
    "array reshaped": ("x * table", "table = table[:, None]"),
    "read-only view": ("x * frozen", "base[1] = 9"),
    "nested list": ("x * items[1][0]", "items[1][0] = 4.0"),
    "longer list": ("x * len(items)", "items.append(0)"),
    "dict": ("x * options['b']['c']", "options['b']['c'][0] = 3"),
    "new key": ("x * options.get('z', 1)", "options['z'] = 3"),
    "emptied dict": ("x * (2 if options else 3)", "options.clear()"),
    "array of objects": ("x * boxed[0]", "boxed[0][1] = 5"),
    "set": ("x * (3 in flags)", "flags.add(3)"),
    "deque": ("x * queue[-1]", "queue.append(2.0)"),
    "namespace": ("x * space.k", "space.k = 2.0"),
    "attribute": ("model(x)", "model.w = np.zeros(2)"),
    "class attribute": ("model(x)", "Model.gain = 3.0"),
    "shadowed class attribute": ("model(x)", "model.gain = 3.0"),
    "replaced method": ("model(x)", "Model.__call__ = lambda self, x: -x"),
    "behind a property": ("x * model.hidden", "model._hidden = 3.0"),
    "global in a special method": ("x * sum(model)", "count = 4"),
    "getattr": ("x * getattr(model, '_hid' + 'den')", "model._hidden = 3.0"),
    "slot": ("x * slotted.k", "slotted.k = 2.0"),
    "astuple": ("x * dataclasses.astuple(slotted)[0]", "slotted.k = 2.0"),
    "redefined helper": ("helper(x)", "def helper(x): return x + 1"),
    "default": ("helper(x)", "helper.__defaults__ = (9.0,)"),
    "partial": ("bound(x)", "table[0] = 7"),
    "shadowed builtin": ("abs(x)", "abs = np.negative"),
    "subclass of float": ("x * float(length)", "length = Metres(2)"),
    "attribute of an array": ("x * tagged.unit", "tagged.unit = 2.0"),
    "subclass of ndarray": ("x * tagged[0]", "tagged[0] = 2.0"),
    "subclass of UserDict": ("x * wrapped['a']", "wrapped['a'] = 2.0"),
    "enum": ("x * mode.value[0]", "mode.value[0] = 2.0"),
    "view of a dict": ("x * list(values)[0]", "options['a'] = 2.0"),
    "attrgetter": ("x * get_k(space)", "space.k = 2.0"),
    "format": ("x * float('{0.k}'.format(space))", "space.k = 2.0"),
    "class pattern": ("x * matched()", "space.k = 2.0"),
    "new attribute of a module": ("x * getattr(settings, 'k', 1)", "settings.k = 2.0"),
    "new attribute of a function": ("x * hasattr(helper, 'k')", "helper.k = 2.0"),
    "swapped attribute": ("model(x)", "del model.unused; model.gain = 3.0"),
    "library object": ("x * spline(0.5)", "spline.c[:] *= 2"),
}


@pytest.mark.parametrize(("expression", "change"), CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("has_source", [True, False])
def test_a_change_is_seen_on_the_next_call(expression, change, has_source, tmp_path):
    module = module_from(f"{STATE}def f(x): return {expression}\n", tmp_path)
    if not has_source:
        (tmp_path / "model.py").unlink()
    traced, before = tracer.function(module.f), module.f(x)
    for _ in range(2):
        assert_same(traced(x), before)
    assert traced.explain().replays == 1
    exec(change, vars(module))
    for _ in range(2):
        assert_same(traced(x), module.f(x))
    assert traced.explain().replays >= 2


def test_an_unrelated_attribute_causes_no_new_trace(tmp_path):
    model = module_from(STATE, tmp_path).model
    traced = tracer.function(model)
    for i in range(3):
        model.unused.append(i)
        traced(x)
    assert traced.explain().traces == 1


def test_objects_as_arguments_are_compared_by_state():
    @dataclasses.dataclass
    class Batch:
        data: np.ndarray

    class Mode:
        pass

    fast = Mode()
    traced = tracer.function(lambda batch, mode: batch.data * (2 if mode is fast else 3))
    for i in range(30):
        assert_same(traced(Batch(x + i), fast), 2 * (x + i))
    assert traced.explain().traces == 2
    assert_same(traced(Batch(x), Mode()), 3 * x)
    assert_same(traced(Batch(x), fast), 2 * x)


def test_numbers_that_keep_changing_become_inputs(compiled):
    state = types.SimpleNamespace(weights=x.copy())
    rate = step = 1

    def f(x, epoch):
        return x * state.weights * rate / (step + 1) * 0.5**epoch

    traced = tracer.function(f)
    for step in range(40):
        rate = 0.9**step
        state.weights += 1
        assert_same(traced(x, step), f(x, step))
    assert traced.explain().traces <= 5
    assert "`epoch` changed from 0 to 1" in traced.explain()


def test_numbers_in_captured_containers_become_inputs(compiled):
    config, betas = {"rate": 1.0, "name": "a", "layers": [(x.copy(), 2)]}, [0.9, 0.99]

    def f(x):
        return x * config.get("rate") * betas[0] + sum(w * n for w, n in config["layers"])

    traced = tracer.function(f)
    for _ in range(30):
        config["rate"] *= 0.9
        config["layers"][0][0][:] -= 1
        betas[0] /= 2
        assert_same(traced(x), f(x))
    assert traced.explain().traces == 2


def test_a_container_with_lifted_numbers_still_takes_changes():
    def run(transform):
        state = {"rate": 1.0, "w": x.copy()}
        alias = [state]

        def f(x):
            state["w"] -= state["rate"] * x
            if x[0] > 5:
                state["last"] = state["rate"]
            return alias[0]["rate"] * x

        def g(x):
            if x[0] > 5:
                own["last"] = own["rate"]
            return own["rate"] * x

        own, results, traced = {"rate": 1.0}, [], [transform(f), transform(g)]
        for i in range(8):
            state["rate"] = own["rate"] = i / 2
            results += [h(x + i) for h in traced]
        return results, state, own

    assert_same(run(tracer.function), run(lambda f: f))


@pytest.mark.parametrize(
    ("f", "traces"),
    [
        (lambda k: [x * k, (-k) ** 3 if isinstance(k, float) and k > 0 else 0, 1 / (k - 2)], 1),
        (lambda k: x.astype(np.float32) * k, 2),
        (lambda k: np.where(x > 1, x.astype(np.float32), k), 2),
        (lambda k: x * k - x.astype(np.float32), 1),
        (lambda k: x * isinstance(k, np.generic), 2),
    ],
)
def test_a_python_float_that_becomes_numpys_keeps_its_trace_unless_that_shows(f, traces, compiled):
    traced = tracer.function(f)
    with np.errstate(divide="ignore"):
        for k in (1.5, np.float64(2.0)):
            assert_same(traced(k), f(k))
    assert traced.explain().traces == traces


def test_a_lifted_number_is_still_guarded_where_python_looks_at_it():
    step = 0

    def unrouted():
        yield step > 25

    class Late:
        def __bool__(self):
            return step > 30

        def __call__(self, t):
            return t - step

    def read():
        return step

    late = Late()
    functions = [
        lambda x: x * step if step < 20 else -x,
        lambda x: x * step * next(unrouted()),
        lambda x: x * step * bool(late),
        lambda x: x * step * scipy.optimize.brentq(late, -1, 99),
        lambda x: x * len(json.dumps({"step": step})),
        lambda x: x * step * collections.defaultdict(read)[0],
    ]
    traced = list(map(tracer.function, functions))
    with warnings.catch_warnings(action="ignore", category=tracer.FallbackWarning):
        for step in range(40):  # noqa: B007
            for f, g in zip(functions, traced, strict=True):
                assert_same(g(x), f(x))


def test_python_follows_the_data(compiled):
    def f(x):
        assert x[0] != 0, "zero"
        while np.sum(np.abs(x)) < 10:
            x = x * 2
        return x[x > 0].sum() if x[1] > 0 else np.linalg.cholesky(np.diag(-x))[0, 0] + x[int(x[0]) % 2]

    traced = tracer.function(f)
    points = [x, 3 * x, -x, np.array([-1.0, 2.0])]
    for point in points * 2:
        assert_same(traced(point), f(point))
    assert (traced.explain().traces, traced.explain().replays) == (3, 5)
    with pytest.raises(AssertionError, match="zero"):
        traced(0 * x)


def test_errstate_and_pythons_own_arithmetic_still_raise(compiled):
    def f(x, k):
        with np.errstate(divide="raise"):
            return 1 / x + 1 / k

    traced = tracer.function(f)
    traced(x, 1.0)
    with pytest.raises(FloatingPointError):
        traced(0 * x, 1.0)
    with pytest.raises(ZeroDivisionError):
        traced(x, 0.0)


def effects():
    log, counter, rng, numbers = [], types.SimpleNamespace(n=0), np.random.default_rng(0), iter(range(99))
    buffer, calls = np.zeros(2), 0

    def counting(x):
        nonlocal calls
        calls += 1
        return x * calls

    def stateful(x):
        counter.n += x.sum()
        return x * counter.n

    def accumulating(x):
        buffer[:] = buffer + x
        return 2 * buffer

    def seeded(x):
        return x + np.random.rand(2)

    return {
        "append": lambda x: log.append(x.sum()) or x * sum(log) * isinstance(log[0], np.float64 | tracer.Tensor),
        "nonlocal": counting,
        "attribute": stateful,
        "captured buffer": accumulating,
        "generator": lambda x: x + rng.normal(size=2),
        "global generator": seeded,
        "scipy's draws": lambda x: x + scipy.stats.norm.rvs(),
        "random": lambda x: x + random.random(),
        "iterator": lambda x: x * next(numbers),
    }


@pytest.mark.parametrize("name", effects())
def test_effects_happen_on_every_call(name):
    def run(f):
        np.random.seed(0)
        random.seed(0)
        return [f(x + i) for i in range(5)]

    traced = tracer.function(effects()[name])
    assert_same(run(traced), run(effects()[name]))
    assert traced.explain().eager_calls == 0


@pytest.mark.parametrize("has_source", [True, False])
@pytest.mark.parametrize(
    "effect", ["print('a')", "sys.stdout.write('a\\n')", "log.warning('a')", "print(f'{x[0]:.0f}'.replace('1', 'a'))"]
)
def test_output_happens_on_every_call(effect, has_source, tmp_path, capsys):
    logger = "log = logging.Logger('')\nlog.addHandler(logging.StreamHandler(sys.stdout))"
    source = f"import logging, sys\n{logger}\ndef f(x):\n    {effect}\n    return x\n"
    traced = tracer.function(module_from(source, tmp_path).f)
    if not has_source:
        (tmp_path / "model.py").unlink()
    with contextlib.nullcontext() if has_source else pytest.warns(tracer.FallbackWarning, match="model.py:5"):
        for _ in range(4):
            traced(x)
    assert capsys.readouterr().out == "a\n" * 4
    assert traced.explain().replays == 3 * has_source


def test_logging_is_a_host_call_only_at_an_enabled_level(caplog):
    def f(x):
        logging.getLogger("model").debug("at %s", x)
        return x * logging.getLogger("model").isEnabledFor(logging.INFO)

    traced = tracer.function(f)
    for level, factor in [(logging.WARNING, 0), (logging.INFO, 1)]:
        with caplog.at_level(level, "model"):
            assert_same([traced(x), traced(x)], [factor * x] * 2)
    assert traced.explain().replays == 2
    assert "host_call" not in str(traced.explain().graph)
    with caplog.at_level(logging.DEBUG, "model"):
        traced(x), traced(2 * x)
    where = "f", f.__code__.co_firstlineno + 1
    assert [(r.funcName, r.lineno, r.message) for r in caplog.records] == [
        (*where, "at [1. 2.]"),
        (*where, "at [2. 4.]"),
    ]


def test_what_a_cache_hands_out_is_state():
    settings = functools.cache(lambda: {"rate": 1.0})
    traced = tracer.function(lambda x: x * settings()["rate"])
    for rate in (1.0, 2.0):
        settings()["rate"] = rate
        assert_same(traced(x), x * rate)


def test_explain_names_the_leaf_that_changed():
    traced = tracer.function(lambda params: params["layers"][1] * 2)
    for n in (1, 2):
        traced({"layers": [x, x[:n]]})
    assert "`params['layers'][1]` changed from float64[1] to float64[2]" in traced.explain()


@pytest.mark.parametrize("draw", [lambda: time.perf_counter(), lambda: np.random.default_rng().random()])
def test_the_clock_and_entropy_are_read_afresh(draw):
    traced = tracer.function(lambda x: x * draw())
    assert len({traced(1.0) for _ in range(4)}) == 4
    assert traced.explain().replays == 3


def test_a_generator_seeded_inside_is_no_effect():
    traced = tracer.function(lambda x: x + np.random.default_rng(1).random(2))
    assert_same(traced(x), traced(x))
    assert traced.explain().replays == 1


def test_the_environment_is_state(monkeypatch):
    traced = tracer.function(lambda x: x * float(os.environ["TRACER_TEST_SCALE"]))
    for scale in ("2", "3"):
        monkeypatch.setenv("TRACER_TEST_SCALE", scale)
        assert_same(traced(x), x * float(scale))


def test_state_is_left_holding_real_arrays():
    history, state = [], types.SimpleNamespace()

    def f(x, params):
        history.append({"loss": x.sum()})
        state.last = params["new"] = x * 2
        return state

    params = {"old": x}
    assert tracer.function(f)(x, params) is state
    assert_same([history, state.last, params], [[{"loss": x.sum()}], 2 * x, {"old": x, "new": 2 * x}])
    assert params["old"] is x


def test_a_cache_that_fills_once_is_traced_on_the_second_look():
    class Model:
        @functools.cached_property
        def basis(self):
            return np.eye(2)

    model = Model()
    traced = tracer.function(lambda x: model.basis @ x)
    for _ in range(4):
        assert_same(traced(x), x)
    assert traced.explain().replays == 2


def test_untraced_libraries_work_on_data_with_no_derivative():
    def loss(w, data):
        return np.sum(w * scipy.signal.upfirdn([0.5, 0.25], data)[:-1])

    traced = tracer.function(tracer.grad(loss))
    for i in range(3):
        assert_same(traced(x + i, x), np.array([0.5, 1.25]))
    assert traced.explain().replays == 2
    for i in range(2, 6):
        assert_same(traced(x, i * x), i * np.array([0.5, 1.25]))
    assert traced.explain().traces == 1


def test_an_inner_function_becomes_part_of_the_outer_trace(compiled):
    inner = tracer.function(lambda x: np.sin(x) * 2 if x[0] > -9 else x)

    def outer(x):
        for _ in range(20):
            x = inner(x)
        return np.sum(x)

    slope = replayed(tracer.grad(outer))(x)
    assert inner.explain().traces == 0
    assert_same(slope, tracer.function(tracer.grad(outer), engine="eager")(x))
    assert inner.explain().traces == 1


class Interleaving(RuleBasedStateMachine):
    numbers = st.sampled_from([0, 1, 2, True, 0.0, -0.0, 0.5, 1.0, -3.0])

    def __init__(self):
        super().__init__()
        scale, table, options, holder = 1.0, np.ones(2), {"bias": [0.0]}, types.SimpleNamespace(k=1, w=np.ones(2))

        def f(x, n):
            y = x * scale + table / np.max(np.abs(table), initial=1) + sum(options["bias"])
            return y * holder.k * n if y[0] > holder.w[1] else np.copysign(y, scale) * holder.w

        def rebind(value):
            nonlocal scale
            scale = value

        self.f, self.traced, self.rebind = f, tracer.function(f), rebind
        self.table, self.options, self.holder, self.args = table, options, holder, (x, 1)

    @rule(value=numbers)
    def rebind_closure(self, value):
        self.rebind(value)

    @rule(i=st.integers(0, 1), value=numbers, own=st.booleans())
    def edit_array(self, i, value, own):
        (self.table if own else self.holder.w)[i] = value

    @rule(value=numbers, grow=st.booleans())
    def edit_list(self, value, grow):
        self.options["bias"][slice(0, 0) if grow else slice(None)] = [value]

    @rule(value=numbers, dtype=st.sampled_from(["f4", "f8", "i8"]), shared=st.booleans())
    def set_attributes(self, value, dtype, shared):
        self.holder.k, self.holder.w = value, self.table if shared else np.full(2, value, dtype)

    @rule(value=numbers, n=numbers, dtype=st.sampled_from(["f4", "f8"]))
    def change_arguments(self, value, n, dtype):
        self.args = np.array([value, 1], dtype), n

    @invariant()
    def agrees(self):
        with warnings.catch_warnings(action="ignore", category=tracer.FallbackWarning):
            for _ in range(2):
                assert_same(self.traced(*self.args), self.f(*self.args))


TestInterleaving = Interleaving.TestCase
TestInterleaving.settings = settings(max_examples=15, stateful_step_count=25)


def test_threads_get_the_serial_results():
    def loss(w, k):
        out = np.zeros(2)
        out[0] = np.sum(np.sin(w) * k)
        return out.sum() if w[0] > 2 else out[0] ** 2

    shared = tracer.function(loss)
    calls = [shared, tracer.grad(shared), tracer.function(tracer.grad(loss))]

    def work(number, name=None):
        with tracer.use_engine(name or ["eager", "graph", "xla", "auto"][number % 4]):
            return [call(x + (number + i) % 3, 0.5 * i) for i in range(12) for call in calls]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            found = list(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert_same(found, [work(number, "eager") for number in range(8)])


def test_ever_new_shapes_leave_memory_bounded():
    traced = tracer.function(lambda x: np.sum(x * 2), engine="graph")

    def held_after(lengths):
        for n in lengths:
            assert traced(np.ones(n)) == 2 * n
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        with pytest.warns(tracer.FallbackWarning, match="keeps needing new traces"):
            early, late = held_after(range(1000)), held_after(range(1000, 10_000))
    finally:
        tracemalloc.stop()
    assert late < early + 200_000
