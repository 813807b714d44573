"""What goes into a checkpoint comes out, here and in the safetensors library."""

import collections
import dataclasses
import subprocess
import sys
import tracemalloc
from typing import NamedTuple

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import optree
import pytest
import safetensors.numpy

import tracer
from tests.tracer.storage.support import SAMPLES, assert_identical, joined

NUMPY_DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64".split()
DTYPES = [*NUMPY_DTYPES, "complex128", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]


class Moments(NamedTuple):
    mean: np.ndarray
    count: int


@dataclasses.dataclass
class Layer:
    weight: np.ndarray
    activation: str


optree.register_pytree_node(
    Layer, lambda x: ((x.weight,), x.activation, ("weight",)), lambda name, xs: Layer(*xs, name), namespace="tracer"
)


def version_1_tree():
    """What samples/checkpoint-v1.safetensors holds."""
    return {
        "weights": [np.arange(6, dtype=np.float32).reshape(2, 3), np.array([1.5, -2], ml_dtypes.bfloat16)],
        "phase": np.array([1 + 2j, -0.5j]),
        "moments": Moments(np.zeros((0, 2)), 3),
        "layer": Layer(np.array([True, False]), "tanh"),
        7: (None, np.int16(-3), 0.1, -np.inf, 2**100, 1j, "naïve", b"\x00\xff"),
        ("a", 1): collections.OrderedDict(z=collections.deque([1], 4), a=collections.defaultdict(list)),
    }


def test_version_1_still_opens():
    tree = version_1_tree()
    assert_identical(tracer.load(SAMPLES / "checkpoint-v1.safetensors", like=tree), tree)


TREES = {
    "a bare array": np.arange(3.0),
    "nothing": None,
    "empty containers": {"a": [], "b": (), "c": {}},
    "key order": {"z": 1, "a": 2, 3: 3, None: 4, (1, "b"): 5, 2.5: 6, True: 7},
    "python scalars": [1, 1.0, True, -0.0, 5e-324, np.nan, -np.nan, np.inf, -(10**5000), complex(-0.0, np.inf)],
    "text": ["", '"\\\n', "\ud800", b"\xff", {"\ud800 é": np.ones(1)}],
    "scalars and 0-d arrays": [np.float64(1), np.array(1.0), np.complex128(1j), np.array(1j), np.True_],
    "names that collide": {"a.b": np.ones(1), "a": {"b": np.zeros(2)}, "__metadata__": np.ones(3)},
    "collections": [collections.deque([1], 3), collections.OrderedDict(b=1, a=2), collections.defaultdict(int, z=1)],
    "a generator's state": np.random.default_rng(0).bit_generator.state,
}


@pytest.mark.parametrize("tree", TREES.values(), ids=TREES)
def test_a_tree_comes_back_exactly(tree, path):
    tracer.save(path, tree)
    assert_identical(tracer.load(path), tree)
    safetensors.numpy.load_file(path)


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: np.dtype(dtype).name)
def test_every_dtype_in_every_layout(dtype, path):
    x = (np.arange(24).reshape(2, 3, 4) * (1 + 2j if np.dtype(dtype).kind == "c" else 1)).astype(dtype)
    tree = [x, x.T, x[:, ::-1, ::2], x[:0], x[..., :0], x[1, 1, 1], x[1, 1, 1, ...], np.broadcast_to(x[0, 0], (5, 4))]
    tracer.save(path, tree)
    loaded = tracer.load(path)
    assert_identical(loaded, tree)
    assert all(y.flags.writeable and y.flags.owndata for y in loaded if type(y) is np.ndarray)


def test_big_endian_and_jax_arrays_come_back_as_native_numpy(path):
    x = np.arange(4.0)
    tracer.save(path, [x.astype(">f8"), (x * 1j).astype(">c16"), jnp.asarray(x, jnp.bfloat16)])
    assert_identical(tracer.load(path), [x, x * 1j, x.astype(ml_dtypes.bfloat16)])


def test_a_memory_map_comes_back_as_its_values(path):
    tracer.save(path, np.memmap(path.with_name("mapped"), float, "w+", shape=3))
    assert_identical(tracer.load(path), np.zeros(3))


def test_an_unknown_dtype_spoils_only_its_own_array(path):
    packed = {"dtype": "F4", "shape": [2, 3], "data_offsets": [0, 3]}
    path.write_bytes(joined({"packed": packed, "b": {"dtype": "U8", "shape": [1], "data_offsets": [3, 4]}}, b"abc\7"))
    assert_identical(tracer.load(path, like={"b": 0}), {"b": np.array([7], np.uint8)})
    with tracer.open_checkpoint(path) as checkpoint:
        assert (list(checkpoint), checkpoint.specs["packed"], checkpoint["b"][0]) == (
            ["packed", "b"],
            ((2, 3), "F4"),
            7,
        )
        for read in (checkpoint.load, lambda: checkpoint["packed"]):
            with pytest.raises(tracer.TracerError, match="'packed' has the unsupported dtype 'F4'"):
                read()


def test_classes_come_back_given_like(path):
    w = np.ones(2)
    tracer.save(path, {"m": Moments(w, 3), "layers": [Layer(w, "relu")], "losses": [1.0, 0.5]})
    assert_identical(tracer.load(path), {"m": (w, 3), "layers": [{"weight": w}], "losses": [1.0, 0.5]})
    loaded = tracer.load(path, like={"losses": None, "layers": [Layer(0, "relu")], "m": Moments(0, 0)})
    assert_identical(loaded, {"m": Moments(w, 3), "layers": [Layer(w, "relu")], "losses": [1.0, 0.5]})


@pytest.mark.parametrize("like", [{"b": 0}, {"a": [0]}, {"a": (0, 0)}, {"a": Moments([0], 0)}, [0]])
def test_a_like_that_does_not_fit_is_refused(like, path):
    tracer.save(path, {"a": Moments(1, 2)})
    with pytest.raises(tracer.TracerError, match="`like` does not fit"):
        tracer.load(path, like=like)


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def cyclic():
    tree = []
    tree.append(tree)
    return tree


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ({"model": [print]}, "`model.0` is of type builtin_function"),
        ({"x": np.array(["a"])}, "`x` has dtype <U1"),
        ({"x": np.array([None])}, "dtype object"),
        ({"x": np.ma.masked_less([1, 2], 2)}, "MaskedArray"),
        ({"x": np.ones((2, 2)).view(np.matrix)}, "`x` is a matrix"),
        ({"x": np.ones(2).view(np.recarray)}, "`x` is a recarray"),
        ({"x": np.ones(2).view(type("Metres", (np.ndarray,), {}))}, "`x` is a Metres"),
        ({object(): 1}, "a key of a dict"),
        (nested(65), "more than 64 deep"),
        (cyclic(), "hold themselves"),
    ],
)
def test_what_cannot_be_saved_is_named_and_nothing_is_written(tree, message, path):
    with pytest.raises(tracer.TracerError, match=message):
        tracer.save(path, tree)
    assert not list(path.parent.iterdir())


def test_the_deepest_tree_that_saves_also_loads(path):
    tracer.save(path, nested(64))
    assert tracer.load(path) == nested(64)


def test_a_traced_value_is_not_saved_as_a_constant(path):
    with pytest.raises(tracer.TracerError, match="a file"):
        tracer.trace(lambda x: tracer.save(path, x), np.ones(2))


def test_a_function_that_reads_a_file_reads_it_each_time(path):
    @tracer.function
    def shifted(x):
        with tracer.open_checkpoint(path) as checkpoint:
            return x + checkpoint["shift"]

    for shift in range(3):
        tracer.save(path, {"shift": np.float64(shift)})
        assert shifted(1.0) == 1 + shift
    assert shifted.explain().eager_calls == 0


def test_the_library_reads_our_files(path):
    arrays = {name: np.arange(6).reshape(2, 3).astype(name).T for name in NUMPY_DTYPES}
    tracer.save(path, {"layer": arrays, "z": np.array([1 + 2j]), "m": Moments(np.ones(1), 2)})
    expected = {f"layer.{name}": x for name, x in arrays.items()} | {"z": np.array([[1.0, 2.0]]), "m.mean": np.ones(1)}
    assert_identical(dict(sorted(safetensors.numpy.load_file(path).items())), dict(sorted(expected.items())))


def test_we_read_the_librarys_files(path):
    arrays = {f"x.{name}": np.arange(6).reshape(2, 3).astype(name) for name in [*NUMPY_DTYPES, "bfloat16"]}
    arrays |= {"empty": np.ones((0, 3)), "one": np.array(1.0)}
    safetensors.numpy.save_file(arrays, path, {"format": "np"})
    assert_identical(dict(sorted(tracer.load(path).items())), dict(sorted(arrays.items())))
    assert_identical(tracer.load(path, like={"x": {"int8": 0}}), {"x": {"int8": arrays["x.int8"]}})
    with tracer.open_checkpoint(path) as checkpoint:
        assert checkpoint.metadata == {"format": "np"}
        with pytest.raises(tracer.TracerError, match="no arrays .'y'"):
            checkpoint.load(like={"y": 0})


def test_an_open_checkpoint_lists_and_reads_single_arrays(path):
    tracer.save(path, {"w": np.ones((2, 3), np.float32), "z": [np.array([1j])], "step": 3})
    with tracer.open_checkpoint(path) as checkpoint:
        assert checkpoint.specs == {"w": ((2, 3), np.float32), "z.0": ((1,), complex)}
        assert list(checkpoint) == ["w", "z.0"]
        assert "w: float32[2,3]" in repr(checkpoint)
        assert_identical(checkpoint["z.0"], np.array([1j]))
        assert checkpoint.get("absent") is None


def test_saving_copies_only_small_pieces(path):
    x = np.arange(3_000_000.0)
    tree = [x, x.reshape(1000, -1).T, x.reshape(2, -1)[:, ::-1]]
    tracemalloc.start()
    tracer.save(path, tree)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 6
    assert_identical(tracer.load(path), tree)


def test_local_files_need_no_other_library(path):
    script = (
        "import sys, numpy, tracer; tracer.save(sys.argv[1], numpy.ones(2)); tracer.load(sys.argv[1]);"
        "print(*{'fsspec', 'tqdm', 'jax', 'ml_dtypes', 'safetensors'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).strip() == ""
