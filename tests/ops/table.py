"""The table of samples that drives the tests of every op. Its rows are in `samples/`."""

import pkgutil
import zlib
from dataclasses import dataclass

import numpy as np

SAMPLES = []
AWAITED = set()
"""Names that have a row, but that the installed NumPy is too old to have."""


@dataclass
class Sample:
    names: list
    call: object
    args: tuple
    order: int
    fixed_sizes: bool
    id: str
    is_large: bool = False


def sample(names, call, *args, order=2, fixed_sizes=True, is_large=False):
    """Add a row: `call(*args)`, which must be a function of its arguments alone.

    `names` lists, with spaces between, the dotted names that the call exercises. Every argument is
    traced, and those in double precision are differentiated, up to `order`. `fixed_sizes=False`
    is for a call that needs the values (its result's size depends on them), and so works neither
    from a Spec nor under vmap. `is_large` is for a call whose second derivatives take seconds to
    compile. They are checked on the two engines that run NumPy.
    """
    names = names.split()
    number = sum(other.names[0] == names[0] for other in SAMPLES)
    SAMPLES.append(
        Sample(names, call, args, order, fixed_sizes, f"{names[0].removeprefix('numpy.')}-{number}", is_large)
    )


def recent_sample(name, call, *args, **options):
    """Add a row for a function that only the newer releases of NumPy have."""
    module, _, function = name.rpartition(".")
    if hasattr(pkgutil.resolve_name(module), function):
        sample(name, call, *args, **options)
    else:
        AWAITED.add(name)


def _rng(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def normal(*shape, seed=0):
    return _rng(shape, seed).standard_normal(shape)[()]


def uniform(low, high, *shape, seed=0):
    return _rng(shape, seed, low).uniform(low, high, shape)[()]


def positive(*shape, seed=0):
    return uniform(0.5, 2.0, *shape, seed=seed)


def complexes(*shape, seed=0):
    return normal(*shape, seed=seed) + 1j * normal(*shape, seed=seed + 100)


def integers(low, high, *shape, seed=0):
    return _rng(shape, seed, high).integers(low, high, shape)[()]


def booleans(*shape, seed=0):
    return normal(*shape, seed=seed + 200) > 0
