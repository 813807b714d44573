import jax
import pytest

import tracer
from examples import optax_fit
from tests.support import assert_same


def test_optax_finds_the_parameters_and_its_state_can_be_saved(tmp_path):
    params, state = optax_fit.fit(optax_fit.simulate(optax_fit.TRUTH))
    assert jax.tree.map(float, params) == pytest.approx(optax_fit.TRUTH, abs=1e-3)
    tracer.save(tmp_path / "state", state)
    assert_same(tracer.load(tmp_path / "state", like=state), state, 0, 0)
