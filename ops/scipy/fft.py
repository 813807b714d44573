"""`scipy.fft`, which is `numpy.fft` with other names for its parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.interop.overrides import implements
from tracer.ops.numpy.fft import ONE_AXIS, SEVERAL_AXES
from tracer.ops.primitives.casts import asarray, cast
from tracer.ops.primitives.shapes import all_axes, as_shape
from tracer.spec import Array


def _as_in_scipy(x: Any) -> Array:
    x = asarray(x)
    return cast(x, np.float32) if x.dtype == np.float16 else x


# `overwrite_x` and `workers` give SciPy leave to be quicker, and have no bearing on the result.
def _scipy_one_axis(form: Callable[..., Array]) -> Callable[..., Array]:
    return lambda x, n=None, axis=-1, norm=None, overwrite_x=False, workers=None: form(_as_in_scipy(x), n, axis, norm)


def _scipy_several_axes(form: Callable[..., Array], default_axes: Sequence[int] | None) -> Callable[..., Array]:
    def scipy_form(
        x: Any,
        s: Any = None,
        axes: Any = default_axes,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Array:
        x = _as_in_scipy(x)
        return form(x, s if s is None else as_shape(s), axes if axes is None else all_axes(axes, x.ndim), norm)

    return scipy_form


for _name, _form in ONE_AXIS.items():
    implements(f"scipy.fft.{_name}")(_scipy_one_axis(_form))
for _name, (_form, _axes) in SEVERAL_AXES.items():
    implements(f"scipy.fft.{_name}")(_scipy_several_axes(_form, _axes))
