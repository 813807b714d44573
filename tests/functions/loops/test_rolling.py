"""Python's loops under `function`, against plain Python and finite differences."""

import logging
import re
import tracemalloc
import types

import numpy as np
import pytest

import tracer
from tests.functions.loops.bodies import POINTS, ROLLED, SET_BACK, UNROLLED, function_of
from tests.support import assert_same, central_difference, numeric_gradient

DIRECTION = np.array([0.6, -0.8])
N = 60
DATA = np.random.default_rng(0).uniform(0.5, 1.5, N)


def checked(f, engine, rounds=1):
    step = tracer.function(tracer.value_and_grad(f), engine=engine)
    for p in [*POINTS] * rounds:
        value, gradient = step(p.copy())
        assert value == pytest.approx(f(p.copy()), rel=1e-9)
        assert gradient == pytest.approx(numeric_gradient(lambda q: f(q.copy()), p, 1e-7), rel=1e-4, abs=1e-5)
    return step.explain()


def size_of(facts):
    return sum(1 for _ in facts.graph.walk())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("on", ["graph", "native"])
@pytest.mark.parametrize("name", ROLLED)
def test_it_is_rolled(name, on):
    facts = checked(function_of(ROLLED[name]), on)
    assert facts.eager_calls == 0, facts
    assert facts.traces <= 2, facts
    assert any(fate.startswith("rolled") for fate in facts.loops.values()), facts
    assert not [fate for fate in facts.loops.values() if "unrolled" in fate and "short" not in fate], facts
    assert size_of(facts) < 600


@pytest.mark.parametrize("name", ["a triangle", "while", "a window", "a growing slice", "a swap", "break within break"])
def test_on_xla(name):
    assert checked(function_of(ROLLED[name]), "xla").eager_calls == 0


@pytest.mark.parametrize("name", ROLLED)
def test_forward_mode_and_second_order(name):
    f = function_of(ROLLED[name])
    slope = tracer.function(lambda p: tracer.jvp(lambda q: f(q * 1), (p,), (DIRECTION,))[1], engine="graph")
    curve = tracer.function(tracer.hvp(lambda q: f(q * 1)), engine="graph")
    twice = tracer.function(tracer.grad(lambda p: tracer.grad(lambda q: f(q * 1))(p) @ DIRECTION), engine="graph")
    p = POINTS[0]
    assert slope(p) == pytest.approx(central_difference(f, [p], [DIRECTION], 1e-7), rel=1e-4, abs=1e-5)
    expected = central_difference(slope, [p], [DIRECTION], 1e-7)
    assert [curve(p, DIRECTION) @ DIRECTION, twice(p) @ DIRECTION] == pytest.approx([expected] * 2, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize(
    "name", ["a triangle", "returns in a helper", "break within break", "a growing slice", "a swap"]
)
@pytest.mark.parametrize("on", ["graph", "native"])
def test_vmap(name, on):
    f = function_of(ROLLED[name])
    values, gradients = tracer.function(tracer.vmap(tracer.value_and_grad(f)), engine=on)(POINTS)
    assert_same(values, np.array([f(p) for p in POINTS]))
    assert_same(gradients, np.array([numeric_gradient(f, p, 1e-7) for p in POINTS]), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["a triangle", "a swap", "while"])
def test_a_gradient_of_the_function(name):
    traced = tracer.function(f := function_of(ROLLED[name]), engine="graph")
    for p in POINTS:
        assert tracer.grad(traced)(p) == pytest.approx(numeric_gradient(f, p, 1e-7), rel=1e-4)


@pytest.mark.parametrize("name", UNROLLED)
def test_what_cannot_be_rolled_is_unrolled_and_says_why(name):
    body, reason = UNROLLED[name]
    facts = checked(function_of(body), "graph")
    assert facts.eager_calls == 0
    assert any(re.match(f"unrolled, because .*{reason}", fate) for fate in facts.loops.values()), facts


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
@pytest.mark.parametrize("on", ["graph", "native"])
@pytest.mark.parametrize("name", SET_BACK)
def test_a_loop_that_does_not_hold_still_gives_pythons_answer(name, on):
    checked(function_of(SET_BACK[name]), on, rounds=2)


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
def test_calling_again_helps_where_a_call_cannot_be_taken_back():
    def f(x):
        a, b = x.copy(), x * 2
        for i in range(N):
            c = a if np.sin(x[0] * i) > 0 else b
        eval("None")
        c[0] = 5.0
        return a + b

    traced = tracer.function(f)
    with pytest.raises(tracer.TracerError, match="Call the function again"):
        traced(DIRECTION)
    assert_same(traced(DIRECTION), f(DIRECTION))


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("start", [0, 0.5, np.int64(0)])
@pytest.mark.parametrize("dtype", [np.uint8, bool])
def test_a_long_sum_has_the_type_that_plus_gives(dtype, start):
    def f(x):
        return sum(x, start), sum([x[i] * x[i] for i in range(N)], start)

    x = np.full(N, 9).astype(dtype)
    assert_same(tracer.function(f, engine="graph")(x), f(x))


def test_the_graph_does_not_grow_with_the_trips():
    def f(p, xs):
        out = np.zeros(len(xs))
        for t in range(1, len(xs)):
            out[t] = out[t - 1] * p + xs[t] if xs[t] > 0 else 0
        return out.sum()

    def size(n):
        (step := tracer.function(tracer.grad(f), engine="native"))(0.5, np.ones(n))
        return size_of(step.explain())

    assert size(100) == size(1_000_000)


def test_a_count_that_is_an_argument(compiled):
    def f(x, steps):
        for _ in range(steps):
            x = np.cos(x)
        return x

    traced = tracer.function(f)
    for steps in (300, 400, 500, 600, 0, 1, 700, -3):
        assert_same(traced(np.ones(2), steps), f(np.ones(2), steps))
    assert (traced.explain().traces, traced.explain().eager_calls) == (4, 0)  # the fourth takes any int


@pytest.mark.parametrize("calls_before", [0, 2])
def test_an_error_in_a_late_trip_follows_the_writes_before_it(calls_before, compiled):
    def count(out, where):
        for i in range(N):
            out[where[i]] += 1.0

    traced, where = tracer.function(count), np.arange(N) % 5
    for _ in range(calls_before):
        traced(np.zeros(5), where)
    where[50], out = 9, np.zeros(5)
    with pytest.raises(IndexError, match="index 9"):
        traced(out, where)
    assert_same(out, np.full(5, 10.0))
    traced(out, where % 5)
    assert traced.explain().loops.popitem()[1] == "rolled"


def test_an_error_is_raised_inside_the_try_around_its_loop(capsys):
    def f(x):
        try:
            for i in range(N):
                x = np.linalg.inv(x - x * (i == 50))
        except np.linalg.LinAlgError:
            print("caught")
            return 0.0
        print("done")
        return x.sum()

    traced = tracer.function(f, engine="graph")
    assert traced(np.eye(2)) == 0.0
    assert capsys.readouterr().out == "caught\n"


def test_outer_state_and_messages(compiled, capsys, caplog):
    def story(transform):
        model = types.SimpleNamespace(u=np.zeros(3), time=0.0, seen=[], lines=[], rng=np.random.default_rng(0))

        def run(x):
            for i in range(N):
                model.time += 0.5
                model.u[1:] = 0.5 * model.u[:-1] + x * model.rng.random()
                model.seen.append(model.u[2])
                if i % 25 == 0:
                    print("step", i, f"{model.u[1]:.4f}", model.u[:2].round(3), sep=" | ")
                    model.lines.append("at %d: " % i + f"{model.time}")  # noqa: UP031
                if model.u[1] > 0.97 * x:
                    logging.getLogger("model").warning("high at %d", i)
            return model.u.sum()

        caplog.clear()
        f = transform(run)
        results = [f(1.0 + k) for k in range(4)]
        return (
            (results, model.u, model.time, model.seen, model.rng.random()),
            model.lines,
            capsys.readouterr().out,
            caplog.messages,
            f,
        )

    (*found, traced), (*expected, _) = story(tracer.function), story(lambda f: f)
    assert_same(found[0], expected[0])
    assert found[1:] == expected[1:]
    assert (traced.explain().eager_calls, traced.explain().loops.popitem()[1][:6]) == (0, "rolled")


def test_draws_are_not_used_up_by_a_run_that_fails(compiled):
    def story(transform):
        rng = np.random.default_rng(0)

        def f(x, where):
            for i in range(N):
                x = x + rng.normal() * DATA[where[i]]
            return x

        run, where = transform(f), np.arange(N)
        first = run(1.0, where)
        with pytest.raises(IndexError):
            run(1.0, 2 * where)
        return first, run(1.0, where), rng.random()

    assert_same(story(tracer.function), story(lambda f: f))


@pytest.mark.parametrize(
    "body",
    [
        "y = np.array([p[0], 0 * p[1]])\nfor x in DATA: y = np.sqrt(y * x) * p[1]\nreturn y[0]",
        "y, z = np.sqrt(p * [1, 0]), 0\nfor x in DATA: z += y[0] * x if x > 1 else y[0]\nreturn z",
        "y = p[0]\nfor x in DATA:\n    root = np.sqrt(p[1] * max(x - 1, 0))\n    if x > 1: y += root\nreturn y",
    ],
)
def test_a_discarded_element_stays_discarded(body, compiled):
    f = function_of(body)
    for slope in (tracer.function(tracer.grad(f)), tracer.grad(tracer.function(f))):
        for _ in range(2):
            assert slope(POINTS[0]) == pytest.approx(numeric_gradient(f, POINTS[0]), abs=1e-6)


def test_a_slope_that_is_undefined_stays_nan(compiled):
    f = function_of("y = np.sqrt(p[0])\nfor _ in range(N): y = y * y\nreturn y")
    assert np.isnan(tracer.function(tracer.grad(f))(np.zeros(2))[0])


def test_a_bisection_still_gets_its_warning():
    body = """
        low, high = 0.0, 2.0
        for _ in range(N):
            mid = (low + high) / 2
            if mid**2 > p[0]: high = mid
            else: low = mid
        return low * p[1]"""
    with pytest.warns(RuntimeWarning, match="comparisons"):
        tracer.function(tracer.grad(function_of(body)))(POINTS[0])


def test_what_is_too_long_to_unroll_runs_eagerly_and_names_the_loop():
    def f(x):
        queue = [x, x]
        for _ in range(150_000):
            queue.append(np.cos(queue.pop(0)))
        return queue[0]

    with pytest.warns(
        tracer.FallbackWarning, match=r"(?s)too long to unroll.*rearranges a list.*for _ in range\(150_000\)"
    ):
        assert (traced := tracer.function(f))(0.5) == f(0.5)
    assert "rearranges" in str(traced.explain())


LARGE = {
    "an output that is filled": """
        u, out = np.ones(2000) * p[0], np.zeros((3000, 40))
        for t in range(3000):
            u = np.sin(u) * p[1] + 0.1
            out[t] = u[:40]
        return np.sum(out**2)""",
    "for": "u = np.ones(2000) * p[0]\nfor _ in range(3000): u = np.sin(u) * p[1] + 0.1\nreturn u.sum()",
    "while": """
        u, t = np.ones(2000) * p[0], 0
        while t * p[1] < 3000: u, t = np.sin(u) * p[1] + 0.1, t + 1
        return u.sum()""",
    "within": """
        u = np.ones(2000) * p[0]
        for _ in range(33):
            for _ in range(90): u = np.sin(u) * p[1] + 0.1
        return u.sum()""",
}


@pytest.mark.parametrize("on", ["graph", "native"])
@pytest.mark.parametrize("name", LARGE)
def test_past_loop_memory_it_keeps_checkpoints(name, on, monkeypatch):
    f = function_of(LARGE[name])
    expected = tracer.function(tracer.grad(f), engine=on)(POINTS[0])
    monkeypatch.setattr(tracer.config, "loop_memory", 4 << 20)
    monkeypatch.setattr("tracer.engines.native.calling._spare_stacks", [])
    tracemalloc.start()
    try:
        found = tracer.function(tracer.grad(f), engine=on)(POINTS[0])
        assert tracemalloc.get_traced_memory()[1] < 16 << 20  # all the records would take 96 MB
    finally:
        tracemalloc.stop()
    assert_same(found, expected)


def test_a_pullback_runs_twice(compiled):
    f = function_of("x = DATA * p[0]\nfor i in range(1, N): x[i] *= np.sin(x[i - 1] * p[1])\nreturn x[-2:]")

    def rows(p):
        pull = tracer.vjp(f, p)[1]
        return np.stack([pull(unit)[0] for unit in np.eye(2)])

    expected = np.stack([central_difference(f, [POINTS[2]], [unit]) for unit in np.eye(2)], 1)
    assert_same(tracer.function(rows)(POINTS[2]), expected, rtol=1e-5)


@pytest.mark.parametrize("name", ["a triangle", "while", "a window", "a growing slice", "a slice that is clipped"])
def test_its_graph_can_be_drawn_saved_and_loaded(name, tmp_path):
    f, p = function_of(ROLLED[name]), POINTS[0]
    step = tracer.function(tracer.value_and_grad(f), engine="graph")
    value, gradient = step(p.copy())
    graph = step.explain().graph
    assert "rewind" in graph._repr_svg_()
    graph.save(tmp_path / "step.graph")
    loaded = tracer.load_graph(tmp_path / "step.graph")
    for on in ("graph", "native"):
        results = tracer.function(loaded, engine=on)(p, *[DATA] * (len(loaded.parameters) - 1))
        assert np.hstack(results) == pytest.approx([value, *gradient], rel=1e-12)


def test_ctrl_c_while_a_trip_is_taken_back_leaves_tracing_usable(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    f = function_of(ROLLED["while"])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("tracer.functions.loops.regions.Region._take_back", interrupt)
        checked(f, "graph")
    assert checked(f, "graph").eager_calls == 0


@pytest.mark.parametrize("on", ["graph", "native"])
def test_examples_that_part_ways_do_not_copy_their_arrays_on_every_trip(on):
    def f(x):
        y = x.copy()
        for i in range(1, len(x)):
            if y[i - 1] > 0:
                y[i] += np.sin(y[i - 1])
        return y @ y

    xs = np.random.default_rng(0).normal(size=(3, 300))
    batched = tracer.function(tracer.vmap(tracer.value_and_grad(f)), engine=on)
    assert_same(batched(xs), tuple(map(np.array, zip(*map(tracer.value_and_grad(f), xs), strict=True))))
    nodes = batched.explain().graph.walk()
    assert not [node for node in nodes if node.op.name == "where" and node.outputs[0].shape == xs.shape]


MATRIX_LOOP = "u = np.arange(1.0, 13).reshape(3, 4) * p[0]\nfor i in range(60):\n    u = u + np.sin(u) * 0.01\n"
LAYOUT_USES = {
    "a write through a copy": "v = u.T\nif u[0, 0] > 0:\n    v.reshape(-1)[0] = 99\nreturn v",
    "a write through a view": "v = u.T\nif u[0, 0] > 0:\n    v.T.ravel()[1] = 99\nreturn v",
    "a strided vector": "v = u[0, ::2]\nif u[0, 0] > 0:\n    v.ravel()[0] = 99\nreturn v",
    "an array in its image": "v = np.zeros_like(u.T)\nv.ravel()[1] = u[0, 0]\nreturn v",
    "the order in memory": "return u.T.ravel('K')",
    "the flags": "return u * u.T.flags.c_contiguous",
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", LAYOUT_USES)
def test_arrays_lie_as_in_numpy_after_a_loop(name, compiled):
    f = function_of(MATRIX_LOOP + LAYOUT_USES[name])
    traced = tracer.function(f)
    for p in (DIRECTION, DIRECTION * 2):
        np.testing.assert_allclose(traced(p), f(p), rtol=1e-12)
    assert traced.explain().eager_calls == 0


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
@pytest.mark.parametrize("use", ["v.ravel()[1] = 99", "v.T.ravel()[1] = 99"])
def test_they_do_so_too_where_the_call_cannot_be_taken_back(use, compiled):
    f = function_of(f"{MATRIX_LOOP}v = u.T * 2\neval('None')\n{use}\nreturn v")
    np.testing.assert_allclose(tracer.function(f)(DIRECTION), f(DIRECTION), rtol=1e-12)


@pytest.mark.filterwarnings("error")
def test_a_loop_that_does_not_hold_in_its_first_call_causes_no_fallback(capsys):
    def f(x):
        kept = []
        for v in x:
            kept.append(v)
            if v > 2:
                return np.array(kept)
            print(len(kept))
        return np.array(kept)

    traced = tracer.function(f)
    for x in (np.zeros(120), np.arange(120) / 25, np.arange(120) / 35):
        assert_same((traced(x), capsys.readouterr().out), (f(x), capsys.readouterr().out))
