import numpy as np

import tracer
from examples import digits


def test_every_engine_learns_the_digits_with_the_same_losses():
    training, held_out = digits.load_data()
    curves = []
    for engine in digits.ENGINES:
        with tracer.use_engine(engine):
            params, losses = digits.train(training, epochs=12)
        assert digits.step.explain().engine == engine
        assert digits.accuracy(params, *held_out) >= 0.95
        curves.append(losses)
    np.testing.assert_allclose(curves[1:], [curves[0]] * 3, rtol=1e-9)
