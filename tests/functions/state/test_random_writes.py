"""Random programs with views, writes and state, against plain NumPy and finite differences.

`make sweep` runs thousands of them.
"""

import copy

import numpy as np
import pytest

import tracer
from tests.functions.state.test_state import assert_same_story
from tests.programs import load, source_of
from tests.support import SWEEP, assert_same

PROGRAMS = SWEEP or 24
START = np.arange(1.0, 7.0).reshape(2, 3) / 4
DIRECTION = np.cos(np.arange(6.0)).reshape(2, 3)
LAYOUTS = [np.array, np.asfortranarray, lambda x: np.repeat(x, 2, axis=1)[:, ::2], lambda x: x[::-1].copy()[::-1]]


def engine_for(seed):
    return "xla" if seed % 50 == 0 else ("graph", "auto", "native")[seed % 3]


def sharing(arrays):
    return [[np.shares_memory(a, b) for a in arrays] for b in arrays]


@pytest.mark.parametrize("seed", sorted({*range(PROGRAMS), 2795, 4567}))  # which ravel a new axis in "K" order
def test_views_and_writes(seed):
    module = load(source_of(seed))
    traced = tracer.function(module.program, engine=engine_for(seed))
    step = tracer.function(tracer.value_and_grad(module.loss), engine=engine_for(seed))
    for call, laid in enumerate(LAYOUTS[(seed + i) % 4] for i in (0, 0, 1, 2, 1)):
        x = START + call / 7
        ours, plain = laid(x.copy()), laid(x.copy())
        found, expected = [ours, *traced(ours)], [plain, *module.program(plain)]
        assert_same(found, expected, atol=1e-12)
        assert sharing(found) == sharing(expected)
        ahead, behind = (module.loss(laid(x + h * DIRECTION)) for h in (1e-6, -1e-6))
        for value, gradient in (step(laid(x.copy())), tracer.value_and_grad(module.loss)(laid(x.copy()))):
            assert value == pytest.approx(module.loss(laid(x.copy())), rel=1e-10, abs=1e-12)
            assert np.vdot(gradient, DIRECTION) == pytest.approx((ahead - behind) / 2e-6, rel=1e-5, abs=1e-6)
    assert traced.explain().replays >= 2


@pytest.mark.filterwarnings("ignore:(?s).*keeps needing new traces")
@pytest.mark.parametrize("seed", sorted({*range(PROGRAMS), 3310, 4768}))  # which write into a view of a view
def test_state_and_effects(seed):
    source, calls = source_of(seed, stateful=True), 14

    def story(transform, nudge=0.0):
        module, told = load(source), []
        f = transform(module.loss)
        for call in range(calls):
            module.o.flag = call % 5 < 3
            result = f(START + call / 7 + nudge * DIRECTION * (call == calls - 1))
            told.append(copy.deepcopy((result, module.seen())))
        return told

    expected = story(lambda f: f)
    slope = (story(lambda f: f, 1e-6)[-1][0] - story(lambda f: f, -1e-6)[-1][0]) / 2e-6
    with tracer.use_engine(engine_for(seed)):
        assert_same_story(story(tracer.function), expected)
        for transform in (tracer.value_and_grad, lambda f: tracer.function(tracer.value_and_grad(f))):
            found = story(transform)
            assert_same_story([(value, seen) for (value, _), seen in found], expected)
            assert np.vdot(found[-1][0][1], DIRECTION) == pytest.approx(slope, rel=1e-5, abs=1e-6)
