import functools

import numpy as np
import pytest
import scipy.optimize
import scipy.signal

import tracer
from tests.support import assert_same, numeric_gradient, replayed


@tracer.define_op
def cube_root(a):
    return scipy.optimize.brentq(lambda x: x**3 - a, 0.0, 100.0, xtol=1e-14)


@tracer.register_gradient(cube_root)
def _(g, root, a):
    return g / (3 * root**2)


def test_a_solver_is_an_op_on_every_engine(engine):
    def f(a):
        return (
            cube_root(a),
            tracer.grad(cube_root)(a),
            tracer.hessian(cube_root)(a),
            tracer.jvp(cube_root, (a,), (1.0,))[1],
        )

    a = np.array([8.0, 27.0])
    slope = a ** (-2 / 3) / 3
    assert_same(replayed(tracer.vmap(f))(a), (np.cbrt(a), slope, -2 / 9 * a ** (-5 / 3), slope))


def test_an_ops_own_exception_comes_through(engine):
    f = tracer.function(lambda a: cube_root(a))
    f(8.0)
    with pytest.raises(ValueError, match="different signs"):
        f(-1.0)


def test_an_op_with_several_results_keywords_and_a_lowering(engine):
    op = tracer.define_op(
        "both", lambda x, *, k: (x * k, x.astype(np.float32) + 1j), xla=lambda x, *, k: (x * k, x + 1j)
    )
    tracer.register_gradient(op, lambda g, out, x, *, k: g[0] * k + g[1].real)

    def f(x):
        a, b = op(x, k=3)
        return np.sum(a + b.real)

    assert_same(replayed(tracer.grad(f))(np.ones(2)), np.full(2, 4.0))
    assert [str(value) for value in tracer.trace(lambda x: op(x, k=2), tracer.Spec((5,))).results] == [
        "float64[5]",
        "complex64[5]",
    ]


def test_an_op_works_in_a_loop_body(engine):
    f = replayed(tracer.grad(lambda a: tracer.fori_loop(0, 2, lambda _, v: cube_root(v), a)))
    assert f(np.float64(512.0)) == pytest.approx(512 ** (-8 / 9) / 9)


def test_registering_twice_and_a_missing_rule_are_errors():
    with pytest.raises(tracer.TracerError, match="already has a gradient"):
        tracer.register_gradient(np.sin, lambda g, out, x: g)
    with pytest.raises(tracer.TracerError, match="(?s)`twice` has no gradient.*test_extending.py"):
        tracer.grad(lambda x: tracer.define_op(lambda x: 2 * x, name="twice")(x))(1.0)
    with pytest.raises(tracer.TracerError, match="not an op of its own"):
        tracer.register_gradient(np.mean, lambda g, out, x: g)


@pytest.mark.parametrize(("returned", "cause"), [(np.ones(5), r"shape \(5,\)"), ((1.0, 2.0), "2 cotangents")])
def test_a_wrong_rule_is_named(returned, cause):
    def careless(g, out, x):
        return returned

    op = tracer.define_op(np.sum)
    tracer.register_gradient(op, careless)
    with pytest.raises(tracer.TracerError, match=f"`careless`.*{cause}"):
        tracer.grad(op)(np.ones(3))


def straight_through(g, out, x):
    return g


def test_cached_traces_respect_a_scoped_replacement(engine):
    f = lambda x: np.sum(np.floor(x) * x)
    x = np.array([1.5, 2.5])
    for slope in (tracer.function(tracer.grad(f)), tracer.grad(tracer.function(f))):
        for _ in range(2):
            assert_same(slope(x), np.floor(x))
            with tracer.register_gradient(np.floor, straight_through, scoped=True):
                assert_same(slope(x), np.floor(x) + x)


def test_a_block_inside_a_function_covers_just_its_own_ops(engine):
    def f(x):
        with tracer.register_gradient("floor", straight_through, scoped=True):
            y = np.floor(x)
        return y + 10 * np.floor(x)

    for slope in (tracer.grad(f), tracer.grad(tracer.function(f))):
        assert [slope(1.5), slope(2.5)] == [1.0, 1.0]


def test_replacing_for_good_outdates_traces():
    op = tracer.define_op(lambda x: x)
    tracer.register_gradient(op, straight_through)
    slope = tracer.function(tracer.grad(op))
    assert slope(1.0) == 1.0
    tracer.register_gradient(op, lambda g, out, x: 5 * g, replace=True)
    assert slope(1.0) == 5.0


@functools.partial(tracer.custom_vjp, nondiff_argnums=(0,))
def scaled_sine(factor, p, shift=0.0):
    return {"y": np.sin(p["x"]) * p["k"] + shift}


scaled_sine.defvjp(
    lambda factor, p, shift: (scaled_sine(factor, p, shift), (np.cos(p["x"]), p["k"])),
    lambda factor, saved, g: ({"x": factor * g["y"] * saved[0] * saved[1], "k": None}, None),
)


def test_custom_vjp_composes_with_every_transform(engine):
    f = lambda x, k: scaled_sine(10, {"x": x, "k": k})["y"]
    x = np.array([0.3, 0.9])
    slope = 20 * np.cos(x)
    mapped = tracer.vmap(f, (0, None))
    looped = lambda x: tracer.scan(lambda c, u: (c + f(u, 2.0), None), 0.0, x)[0]

    def everything(x):
        return [
            tracer.vmap(tracer.grad(f), (0, None))(x, 2.0),
            tracer.grad(lambda x: np.sum(mapped(x, 2.0)))(x),
            tracer.jvp(lambda x: f(x, 2.0), (x,), (np.ones(2),))[1],
            tracer.grad(looped)(x),
        ]

    assert_same(replayed(everything)(x), [slope] * 4)
    assert_same(tracer.grad(lambda x: np.sum(tracer.function(f)(x, 2.0)))(x), slope)
    assert tracer.grad(tracer.grad(f))(0.3, 2.0) == pytest.approx(-20 * np.sin(0.3))
    assert tracer.grad(f, 1)(0.3, 2.0) == 0


def test_custom_vjp_wraps_code_that_cannot_be_traced():
    smooth = tracer.custom_vjp(lambda x: scipy.signal.upfirdn([0.5, 0.25], x)[:-1])
    smooth.defvjp(lambda x: (smooth(x), None), lambda _, g: (smooth(g[::-1])[::-1],))
    f = lambda x: np.sum(smooth(x) ** 2)
    x = np.arange(4.0)
    assert_same(tracer.grad(f)(x), numeric_gradient(f, x), rtol=1e-7)


def test_users_rules_follow_the_public_complex_convention():
    square = tracer.custom_vjp(lambda z: z * z)
    square.defvjp(lambda z: (z * z, z), lambda z, g: (g * np.conj(2 * z),))
    assert tracer.grad(lambda z: np.imag(square(z)))(1 + 2j) == tracer.grad(lambda z: np.imag(z * z))(1 + 2j)


@pytest.mark.parametrize(("returned", "cause"), [(1.0, "a single value"), ((np.ones(2),), r"shape \(2,\)")])
def test_a_wrong_bwd_is_named(returned, cause):
    def careless(_, g):
        return returned

    f = tracer.custom_vjp(np.sin)
    f.defvjp(lambda x: (np.sin(x), None), careless)
    with pytest.raises(tracer.TracerError, match=f"`careless`.*{cause}"):
        tracer.grad(f)(1.0)


FLOOR_IN_A_LOOP = tracer.trace(lambda x: tracer.fori_loop(0, 1, lambda _, v: np.floor(v), x), np.float64(0))


@pytest.mark.parametrize(
    "floor",
    [
        lambda x: tracer.scan(lambda c, _: (np.floor(c), None), x, length=1)[0],
        lambda x: tracer.while_loop(lambda v: v % 1 > 0, np.floor, x),
        lambda x: tracer.cond(x > 0, np.floor, np.ceil, x),
        tracer.remat(np.floor),
        tracer.function(np.floor),
        FLOOR_IN_A_LOOP,
    ],
    ids=["scan", "while", "cond", "remat", "function", "graph"],
)
def test_a_block_covers_the_subgraphs_that_ran_in_it(floor):
    def f(x):
        with tracer.register_gradient(np.floor, straight_through, scoped=True):
            y = floor(x)
        return y * y + 10 * floor(x)

    with tracer.use_engine("graph"):
        for slope in (tracer.grad(f), tracer.grad(tracer.function(f))):
            assert [slope(np.float64(1.5)), slope(np.float64(2.5))] == [2.0, 4.0]
        assert tracer.hessian(f)(np.float64(1.5)) == 2.0


def test_keywords_may_change_the_number_of_results():
    op = tracer.define_op(lambda x, twice=False: (x, 2 * x) if twice else x)
    graph = tracer.trace(lambda x: (op(x), op(x, twice=True), op(x)), tracer.Spec(()))
    assert graph(1.0) == (1.0, (1.0, 2.0), 1.0)


@pytest.mark.parametrize(
    ("rule", "call"),
    [
        ({"batch": lambda _, x: x[0]}, lambda op: tracer.vmap(op)(np.ones((2, 3)))),
        ({"xla": lambda x: x[0]}, lambda op: tracer.trace(op, np.ones(3)).to_stablehlo()),
    ],
)
def test_a_wrong_batching_rule_or_lowering_is_named(rule, call):
    with pytest.raises(tracer.TracerError, match=f"`{next(iter(rule))}` rule of `sin`"):
        call(tracer.define_op(np.sin, **rule))


def test_custom_vjp_works_on_a_method_and_on_copies():
    class Doubler:
        @tracer.custom_vjp
        def apply(self, x):
            x *= 2
            return np.sum(x)

        apply.defvjp(lambda self, x: (self.apply(x), None), lambda _, g: (None, np.full(2, 2 * g)))

    f = lambda x: Doubler().apply(x) + np.sum(x)
    assert f(np.ones(2)) == 6
    assert_same(tracer.value_and_grad(f)(np.ones(2)), (6.0, np.full(2, 3.0)))


def test_a_derivative_that_custom_vjp_would_lose_is_refused():
    def f(x, k):
        scale = tracer.custom_vjp(lambda a: a * k)
        scale.defvjp(lambda a: (a * k, None), lambda _, g: (g * k,))
        return scale(x)

    assert tracer.grad(f, (0, 1))(2.0, 3.0) == (3.0, 2.0)
    with pytest.raises(tracer.TracerError, match="as an argument"):
        tracer.grad(tracer.grad(f, 1))(2.0, 3.0)
