import numpy as np

import tracer
from examples import bundle_adjustment, reservoir


def test_the_reservoir_fit_finds_the_truth():
    found = reservoir.fit(*reservoir.make_data(20_000))
    np.testing.assert_allclose(found.x, list(reservoir.TRUTH.values()), rtol=0.01)


def test_bundle_adjustment_has_the_pattern_that_one_would_write_and_fits_to_the_noise():
    scene = bundle_adjustment.Scene(cameras=6, points=60)
    jacobian = tracer.jacobian(scene.residuals, sparse=True)
    np.testing.assert_array_equal(jacobian(scene.guess).indices, scene.pattern().indices)
    assert np.std(bundle_adjustment.fit(scene, jac=jacobian).fun) < 0.5
