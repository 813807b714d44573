"""What the native engine promises beyond values: errors, odd arguments, threads, processes and signals."""

import concurrent.futures
import gc
import math
import subprocess
import sys
import warnings
import weakref

import numpy as np
import pytest

import tracer
from tests.support import assert_same
from tests.tracer.engines.native.support import compiled, graph_of, natively
from tracer.engines import executable
from tracer.engines.native.llvm import jit


def run_script(text):
    done = subprocess.run(
        [sys.executable, "-c", "import os, signal, threading, time, numpy as np, tracer\nif True:" + text],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.parametrize(
    "laid",
    [
        np.asfortranarray,
        unaligned,
        lambda x: x.astype(">f8"),
        lambda x: x[::-1, ::-1],
        lambda x: np.broadcast_to(x[0], x.shape),
    ],
)
def test_any_layout_gives_the_same_answer(laid):
    x, f = np.arange(600.0).reshape(20, 30), lambda x, y: (x * y[::-1]).sum(0)
    odd = laid(x)
    assert_same(natively(f, x, x)[0], f(x, x))
    assert_same(compiled(f, x, x)(odd, odd)[0], f(odd, odd))


@pytest.mark.parametrize("wrong", [np.ones(3), np.ones(7), 1.0, None, "text"])
def test_an_argument_of_another_size_is_never_read(wrong):
    with pytest.raises(ValueError, match="shape"):
        compiled(np.sum, np.ones(5))(wrong)


def test_results_share_memory_with_nothing():
    x = np.arange(6.0)
    results = natively(lambda x: (x, x[1:], y := x * 2, y, y.reshape(2, 3), np.ones(6)), x)
    assert all(y.flags.writeable for y in results)
    assert not any(np.shares_memory(a, b) for i, a in enumerate(results) for b in (x, *results[:i]))


def add_at(x, i):
    np.add.at(y := x.copy(), i, 1.0)
    return y


@pytest.mark.parametrize("f", [lambda x, i: x[i], lambda x, i: x[i][:1], lambda x, i: x[i[-1]], add_at])
@pytest.mark.parametrize("wild", [5, -6, 2**62, -(2**63), np.uint64(2**63)])
def test_a_wild_index_is_numpys_error(f, wild):
    x, i = np.arange(5.0), np.array([*[1] * 40, wild], np.result_type(wild))
    with pytest.raises((IndexError, OverflowError)):
        compiled(f, x, i)(x, i)


@pytest.mark.parametrize(
    ("f", "bad", "error"),
    [
        (np.linalg.inv, np.ones((2, 2)), np.linalg.LinAlgError),
        (np.linalg.inv, np.array([[0.1, 0.3], [0.2, 0.6]]), np.linalg.LinAlgError),
        (np.linalg.cholesky, -np.eye(2), np.linalg.LinAlgError),
        (lambda x: math.sqrt(x[0, 0]), -np.eye(2), ValueError),
        (lambda x: math.exp(x[0, 0]), 800 * np.eye(2), OverflowError),
        (lambda x: 1 / float(x[0, 1] - 1), np.ones((2, 2)), ZeroDivisionError),
    ],
)
def test_errors_are_numpys_and_pythons(f, bad, error):
    traced = tracer.function(f, engine="native")
    assert_same(traced(np.eye(2)), f(np.eye(2)))
    assert "nothing on NumPy" in traced.explain()
    with pytest.raises(error):
        traced(bad)


@pytest.mark.parametrize("size", [3, 1_000_000])
def test_flags_from_any_thread_follow_errstate(size):
    x = np.ones(size)
    program = compiled(lambda x: np.sum(np.log(x) > 0), x)
    x[-1] = 0
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        program(x)
    with pytest.warns(RuntimeWarning, match="divide by zero encountered in log"):
        assert program(x)[0] == 0
    for _ in range(2):
        with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
            program(x)
    with warnings.catch_warnings(action="error"), np.errstate(divide="ignore"):
        assert program(x)[0] == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("shape", "part"), [((3_000_001,), ...), ((400_000, 7), np.s_[:, 1:]), ((3, 900_000), np.s_[:, 1:])]
)
def test_long_sums_are_accurate(shape, part, dtype):
    x = np.full(shape, 0.1, dtype)
    assert_same(
        natively(lambda x: x[part].sum(), x)[0], dtype(x[part].size * float(x.flat[0])), rtol=24 * np.finfo(dtype).eps
    )


def test_a_guard_on_last_bits_causes_no_new_trace():
    x = np.random.default_rng(0).standard_normal(5000)
    f = tracer.function(lambda x: x * len(repr(np.sum(np.exp(x)).tobytes())), engine="native")
    results = [f(x) for _ in range(4)]
    assert f.explain().traces == 1
    assert_same(results, [f.__wrapped__(x)] * 4)


def test_results_do_not_depend_on_the_number_of_threads(monkeypatch):
    x, found = np.random.default_rng(0).standard_normal((900, 700)), []
    for threads in (1, 2, 5):
        monkeypatch.setattr(tracer.config, "threads", threads)
        found.append([y.tobytes() for y in natively(lambda x: (np.exp(x).sum(), x.sum(0), x[:99] @ x[:300].T), x)])
    assert found[0] == found[1] == found[2]


def test_threads_share_a_function():
    f = lambda x: (x - x.mean(0)).T @ x[:, :9]
    xs = [np.random.default_rng(seed).standard_normal((3000, 200)) for seed in range(4)]
    program = compiled(f, xs[0])
    expected = [program(x) for x in xs]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(program, xs * 20)), expected * 20, rtol=0, atol=0)


def test_too_little_memory_is_a_memory_error():
    x = np.ones(1 << 23)
    for f in (lambda x: x[:, None] * x, lambda x: np.cumsum(x[:, None] * x, 1)[-1, -1]):
        with pytest.raises(MemoryError):
            compiled(f, x)(x)


def test_code_links_where_free_pages_lie_far_apart():
    assert run_script("""
        import ctypes, mmap
        total = lambda n: tracer.function(lambda x: np.sum(x * 1.25), engine="native")(np.ones(n))
        total(4)
        libc, size = ctypes.CDLL(None), ctypes.c_size_t
        libc.mmap.restype = ctypes.c_void_p
        reserve = lambda n: libc.mmap(None, size(n), 0, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0)
        start = reserve(1 << 36)
        for _ in range(10**5):  # until the older gaps are full
            if reserve(mmap.PAGESIZE) < start: break
        for k in range(1, 16):
            libc.munmap(size(start + (k << 32)), size(mmap.PAGESIZE))
        print(total(8), total(12))
    """) == ["10.0", "15.0"]


def test_ctrl_c_ends_a_long_loop():
    script = """
        from tracer.engines import executable
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
        endless = lambda x: tracer.while_loop(lambda y: y < 2, np.cos, x)
        pairwise = lambda x: np.sum(np.sin(x[:, None] * x))
        for f, x in [(endless, np.float64(0)), (pairwise, np.ones(3_000_000))]:
            program = executable(tracer.trace(f, tracer.Spec(x.shape)), "native")
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                program(x)
            except KeyboardInterrupt:
                print("interrupted")
    """
    assert run_script(script) == ["interrupted"] * 2


def test_a_loop_that_python_would_not_reach_is_not_run():
    script = """
        from numpy.fft import fft
        from tracer import cond, fori_loop, while_loop
        signal.alarm(30)
        down_from = lambda n: while_loop(lambda v: v != 0, lambda v: v - 1, n)

        def in_an_arm_after_a_guard(x, n):
            return cond(n < 5, lambda: down_from(n), lambda: n) if fft(x)[0].real > 1 else n

        def in_a_loop_of_no_trips(x, n):
            return fori_loop(0, np.sum(x > 0), lambda _, total: total + down_from(n), n)

        for f in (in_an_arm_after_a_guard, in_a_loop_of_no_trips):
            f = tracer.function(f, engine="native")
            f(np.ones(4), np.float64(3))
            print(f(np.zeros(4), np.float64(-1.5)))
    """
    assert run_script(script) == ["-1.5"] * 2


def test_fork_and_exit_while_threads_work_and_compile():
    script = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        x, f = np.ones(500_000), tracer.function(lambda x: np.sum(x * x), engine="native")
        f(x)

        def compile_for_ever():
            for n in range(2, 10**9):
                tracer.function(lambda x: np.sin(x).sum(0), engine="native")(np.ones((n, n)))

        for target in (compile_for_ever, lambda: [f(x) for _ in iter(int, 1)]):
            threading.Thread(target=target, daemon=True).start()
        for _ in range(5):
            time.sleep(0.05)
            if not os.fork():
                os._exit(int(f(x) + tracer.function(np.sum, engine="native")(x) != 2 * x.size))
            print(os.wait()[1])
    """
    assert run_script(script) == ["0"] * 5


@pytest.mark.parametrize("busy_with", ["an import", "a cached property"])
def test_a_child_compiles_whatever_the_compiling_thread_was_doing(busy_with):
    script = f"""
        import sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        x, is_busy = np.ones((40, 50)), threading.Event()
        tracer.function(np.sum, engine="graph")(x)

        def linger(frame, event, _):
            code, caller = frame.f_code, (frame.f_back or frame).f_code
            found = code.co_name == "<module>" if {busy_with == "an import"} else caller.co_name == "__get__"
            if found and code.co_filename.endswith("ir.py") and not is_busy.is_set():
                is_busy.set()
                time.sleep(0.3)

        def answer():
            return tracer.function(lambda x: np.sum(x * x), engine="native")(x)

        threading.settrace(linger)
        threading.Thread(target=answer).start()
        assert is_busy.wait(60)
        if not os.fork():
            signal.alarm(60)
            os._exit(int(answer() != x.size))
        print(os.wait()[1])
    """
    assert run_script(script) == ["0"]


def test_llvm_is_imported_on_first_use():
    script = """
        import sys
        for engine in ("graph", "native"):
            tracer.function(np.sin, engine=engine)(1.0)
            print("llvmlite" in sys.modules)
    """
    assert run_script(script) == ["False", "True"]


def test_what_has_no_lowering_stays_on_numpy():
    f = lambda x: np.sum(np.fft.fft(np.sort(x * 2)[::-1] + 1).real ** 2)
    traced, x = tracer.function(f, engine="native"), np.linspace(1, 0, 9)
    assert_same(traced(x), f(x))
    assert "3 kernels; on NumPy: " in traced.explain()
    assert all(name in traced.explain() for name in ("sort", "fft"))


def test_the_gradient_of_a_stencil_needs_no_temporary():
    graph = graph_of(tracer.grad(lambda x: np.sum((x[2:] - 2 * x[1:-1] + x[:-2]) ** 2)), np.ones(10_000))
    assert "r0: result float64[10000]" in graph.loop_ir()
    assert "temporary" not in graph.loop_ir()
    assert all("define" in graph.llvm_source(optimised) for optimised in (False, True))


def test_a_long_program_is_cut_into_short_functions():
    def f(x):
        for i in range(1500):
            x = np.sin(x) * 0.5 + x * (i / 3000)
        return x

    slope = tracer.grad(f)
    assert graph_of(slope, np.float64(1)).llvm_source().count("define") > 5
    assert_same(natively(slope, np.float64(1))[0], slope(np.float64(1)))


def test_totals_inside_a_parallel_loop_belong_to_one_thread(monkeypatch):
    monkeypatch.setattr(tracer.config, "threads", 4)
    x = np.random.default_rng(0).integers(9, size=(16, 3000, 24)).astype(float)
    program = compiled(lambda x: x.sum(1), x)
    assert all(np.array_equal(program(x)[0], x.sum(1)) for _ in range(30))


def test_loops_take_turns_on_the_stack():
    script = """
        from tests.tracer.engines.native.support import compiled

        def f(x):
            for _ in range(100):
                x = x.cumsum(1).cumsum(1)[::-1]
            return x

        x = np.ones((5, 4000), int)
        program = compiled(f, x)
        threading.stack_size(512 << 10)
        threading.Thread(target=lambda: print(np.array_equal(program(x)[0], f(x)))).start()
    """
    assert run_script(script) == ["True"]


def test_a_loop_over_empty_arrays_does_nothing():
    f = lambda x, rows: tracer.scan(lambda y, row: (y + row, y), x, rows)
    assert [y.shape for y in natively(f, np.ones(0), np.ones((9, 0)))] == [(0,), (9, 0)]


def test_dropped_code_is_freed_by_the_next_compile():
    compiled(np.sin, np.ones(3))
    gc.collect()
    code = weakref.ref(jit._dropped[-1])
    assert natively(np.negative, 1.0) == (-1,)
    assert code() is None


@pytest.mark.parametrize(("dtype", "n"), [("i8", 2**63), ("u8", 2**63), ("i2", 3), ("f4", 0.5), ("c8", 1j)])
def test_a_python_number_of_any_declared_dtype(dtype, n):
    graph = tracer.trace(np.multiply, tracer.Spec((3,)), tracer.Spec((), dtype, weak=True))
    assert_same(executable(graph, "native")(np.ones(3), n)[0], np.ones(3) * n)
