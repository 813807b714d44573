"""Comparing a call with NumPy over many arguments, failures included."""

import itertools
import warnings

import numpy as np
import pytest

import tracer
from tests.support import assert_same, replayed


def options(**choices):
    """Every combination of keywords. `...` leaves a keyword out."""
    for values in itertools.product(*choices.values()):
        yield {key: value for key, value in zip(choices, values, strict=True) if value is not ...}


def assert_like_numpy(function, *args, engine="graph", reference=None, **keywords):
    """With `args` traced, the call gives what NumPy, or else `reference`, gives, or raises what NumPy raises."""

    def call(*args):
        return function(*args, **keywords)

    with warnings.catch_warnings(action="ignore"):
        try:
            expected = call(*args)
        except Exception as error:
            kind = next(base for base in type(error).__mro__ if base.__module__ == "builtins")
            with pytest.raises(kind) as caught:
                tracer.trace(call, *args)(*args)
            assert not isinstance(caught.value, tracer.TracerError)
            return
        if reference is not None:
            expected = reference(*args)
        try:
            assert_same(
                replayed(call, engine)(*args) if engine == "xla" else tracer.trace(call, *args)(*args), expected
            )
        except Exception as error:
            error.add_note(f"{function} of {args} with {keywords}")
            raise


def with_nan(x, *places):
    x = np.array(x)
    for place in places:
        x[place] = np.nan
    return x
