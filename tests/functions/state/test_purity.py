"""All that is listed as pure is: called twice it gives the same, and it leaves its arguments and the world alone."""

import copy
import dataclasses
import datetime
import fractions
import importlib
import io
import operator
import pickle
import random
import re
import warnings
from collections.abc import Iterator

import numpy as np
import optree
import pytest

from tests.ops import samples  # noqa: F401
from tests.ops.table import SAMPLES
from tracer.functions.state import purity
from tracer.functions.state.atoms import is_atom

LISTED = [
    f"{module}.{name}"
    for table in (purity.PASSING, purity.ON_VALUES)
    for module in table
    for name in table[module].split()
]
RECORD = dataclasses.make_dataclass("Record", ["a"])
ARGUMENTS = [
    *[(4,), (4, 2), (2.5,), ("12",), ("a",), ("a", "a b"), ([3, 1, 2],), ([3, 1, 2], 2), ([3, 1], [1, 0]), (2, [3, 1])],
    *[(abs, [3, -1]), (operator.add, [3, 1]), (operator.add, [(3, 1)]), (operator.sub,), ({"a": 1},), (int, float)],
    *[(2020, 1, 2), (np.eye(2),), (np.eye(2), np.eye(2)), (float,), (int,), (2, 0.3), ("hann", 4), (3, np.triu)],
    *[
        (np.float64, "real floating"),
        (RECORD,),
        (optree.tree_structure([0]), [1]),
        ("a", "b"),
        (b"a",),
        (b"a", b"b"),
        (),
    ],
    *[(0,), (0, 0), (0, 1), ([0],), (["a"],), ([b"a"],), ({97: 98},), (bytes(256),), (b"\x01", "big"), ("0x1",)],
    *[(2, 1, 0.3), (2, 1, 40, 0.3), (2, [0.2, 0.4]), ([0.1], [0.5], 1), ((np.arange(4.0), np.ones(4), 1),)],
]
INSTANCES = [
    *("a b", b"a b", 6, 2.5, 1 + 2j, range(5), slice(1, 3), (4, 2), frozenset({4}), datetime.timedelta(1)),
    *(fractions.Fraction(1, 3), re.compile("a"), re.match("(a)", "a"), np.eye(2), np.float64(2), np.dtype(float)),
]


def fingerprint(value):
    if isinstance(value, Iterator):
        return [fingerprint(x) for _, x in zip(range(9), value, strict=False)]
    try:
        return value if is_atom(value) and value == value else pickle.dumps(value)
    except Exception:
        return re.sub(r"0x\w+", "", repr(value))


def world():
    return pickle.dumps((np.random.get_state(), random.getstate(), np.geterr(), np.get_printoptions()))


def calls_twice(call, arguments, capsys, may_write=False):
    """Whether `call` takes these arguments. If so, it must be pure on them."""
    before, results = world(), []
    for _ in range(2):
        given = copy.deepcopy(arguments)
        try:
            with warnings.catch_warnings(action="ignore"):
                results.append(fingerprint(call(*given)))
        except Exception:
            return False
        assert may_write or list(map(fingerprint, given)) == list(map(fingerprint, copy.deepcopy(arguments)))
    assert results[0] == results[1]
    assert (world(), capsys.readouterr()) == (before, ("", ""))
    return True


@pytest.mark.parametrize("name", LISTED)
def test_a_listed_function(name, capsys):
    module, _, function = name.rpartition(".")
    function = getattr(importlib.import_module(module), function)
    assert purity.is_pure(function)
    call = (lambda **_: function(all="ignore")) if function is np.errstate else function
    assert sum(calls_twice(call, arguments, capsys) for arguments in ARGUMENTS)


@pytest.mark.parametrize("instance", INSTANCES, ids=lambda instance: type(instance).__name__)
def test_the_methods_of_a_listed_class(instance, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [name for name in dir(type(instance)) if name[0] != "_" and callable(getattr(type(instance), name))]
    for name in (name for name in names if purity.is_pure(getattr(instance, name))):
        for arguments in ARGUMENTS[:9] + ARGUMENTS[-14:]:
            calls_twice(lambda *args: getattr(copy.copy(instance), name)(*args), arguments, capsys)  # noqa: B023
    assert names == [] or any(purity.is_pure(getattr(instance, name)) for name in names)
    assert not list(tmp_path.iterdir())


def test_every_listed_class_is_tried():
    assert all(any(isinstance(x, kind) for x in INSTANCES) for kind in purity.CLASSES)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.id)
def test_a_function_with_a_traced_form(sample, capsys):
    call = lambda *args: [np.array(x).tobytes() for x in optree.tree_leaves(sample.call(*args))]
    assert calls_twice(call, sample.args, capsys, may_write=True)


@pytest.mark.parametrize(
    "function",
    [print, open, id, np.load, np.random.rand, np.random.default_rng, random.random, datetime.datetime.now,
     io.StringIO().read, np.eye(2).tofile, np.frompyfunc(print, 1, 1)],
)  # fmt: skip
def test_what_is_not_listed_is_not_pure(function):
    assert not purity.is_pure(function)
