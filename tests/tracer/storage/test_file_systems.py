"""The same promises on every file system."""

import concurrent.futures
import gc
import sys

import fsspec
import numpy as np
import pytest

import tracer
from tests.tracer.storage.support import assert_identical
from tracer.storage import archive, files

LARGE = np.arange(800_000.0)  # more than one part of an upload
CACHES = ["", "simplecache", "filecache", "blockcache"]


def test_a_round_trip(place):
    tree = {"large": LARGE, "small": np.array([1j]), "step": 3}
    tracer.save(place.url, tree, storage_options=place.options)
    assert_identical(tracer.load(place.url, storage_options=place.options), tree)


def test_a_missing_file(place):
    with pytest.raises(FileNotFoundError):
        tracer.load(place.url, storage_options=place.options)


def test_a_file_that_is_replaced_during_a_read_is_an_error(place):
    tracer.save(place.url, [LARGE[:200_000], np.zeros(2)], storage_options=place.options)
    with tracer.open_checkpoint(place.url, storage_options=place.options) as checkpoint:
        tracer.save(place.url, [LARGE[:200_000], np.ones(2)], storage_options=place.options)
        with pytest.raises(tracer.TracerError, match="was replaced"):
            checkpoint["1"]


def test_a_save_that_fails_midway_leaves_the_previous_file_and_no_other(place, monkeypatch):
    tracer.save(place.url, "previous", storage_options=place.options)
    if place.url.startswith("gs"):  # the emulator cannot cancel an upload, and gcsfs would ask for half a minute
        monkeypatch.setattr("gcp_storage_emulator.server.RequestHandler.do_DELETE", lambda self: self.send_error(404))
    changing, stream = np.zeros(2), archive._stream

    def stream_while_another_thread_writes(array, write):
        changing[0] += 1
        return stream(array, write)

    monkeypatch.setattr(archive, "_stream", stream_while_another_thread_writes)
    with pytest.raises(tracer.TracerError, match="'1' changed while it was being saved"):
        tracer.save(place.url, [LARGE, changing], storage_options=place.options)
    gc.collect(1)
    assert tracer.load(place.url, storage_options=place.options) == "previous"
    system, path = fsspec.url_to_fs(place.url, **(place.options or {}))
    system.invalidate_cache()
    assert system.ls(path.rpartition("/")[0], detail=False) == [path]


def through(cache, place, folder):
    """The URL and the options that reach a place through a cache."""
    if not cache or "://" not in place.url:
        return place
    protocol = place.url.partition(":")[0]
    return f"{cache}::{place.url}", {cache: {"cache_storage": str(folder / "cache")}, protocol: place.options or {}}


@pytest.mark.parametrize("cache", CACHES)
def test_names_are_not_patterns_and_a_save_renews_the_copy(place, cache, tmp_path):
    url, options = through(cache, place, tmp_path)
    trees = {f"{url}/{name}/{name}": {"x": LARGE[:200_000], "name": name} for name in ("lr0", "lr[0.1]", "lr*")}
    for name, tree in trees.items():
        tracer.save(name, "previous", storage_options=options)
        assert tracer.load(name, storage_options=options) == "previous"
        tracer.save(name, tree, storage_options=options)
    for name, tree in trees.items():
        assert_identical(tracer.load(name, storage_options=options), tree)


@pytest.mark.parametrize("cache", CACHES)
def test_a_save_onto_a_folder_is_refused(place, cache, tmp_path):
    url, options = through(cache, place, tmp_path)
    tracer.save(f"{url}/inner", 1, storage_options=options)
    for folder in (url, f"{url}/"):
        with pytest.raises(IsADirectoryError):
            tracer.save(folder, 2, storage_options=options)
    system, path = fsspec.url_to_fs(place.url, **(place.options or {}))
    system.invalidate_cache()
    assert system.find(path) == [f"{path}/inner"]


@pytest.mark.parametrize("chain", ["", "simplecache::", "filecache::", "blockcache::", "dir://run/x::"])
def test_a_mistyped_bucket_is_not_created(s3, chain):
    with pytest.raises(FileNotFoundError):
        tracer.save(f"{chain}s3://buckte/run", 1, storage_options={"s3": dict(s3.options)} if chain else s3.options)
    assert fsspec.filesystem("s3", **s3.options).ls("", refresh=True) == ["bucket"]


def test_a_store_may_fail_each_request_once(s3, monkeypatch):
    from moto.s3.responses import S3Response

    failed, respond = set(), S3Response.key_response

    def flaky(self, request, *args):
        if request.method in failed:
            return respond(self, request, *args)
        failed.add(request.method)
        return 503, {}, ""

    monkeypatch.setattr(S3Response, "key_response", flaky)
    tracer.save(f"{s3.url}/flaky", 1, storage_options=s3.options)
    assert tracer.load(f"{s3.url}/flaky", storage_options=s3.options) == 1
    assert failed == {"HEAD", "PUT", "GET"}


def test_one_small_array_costs_a_small_transfer(s3, monkeypatch):
    from moto.s3.responses import S3Response

    url, sent, respond = f"{s3.url}/ranged", [], S3Response.key_response

    def counted(self, *args):
        status, headers, body = respond(self, *args)
        sent.append(len(body or ""))
        return status, headers, body

    tracer.save(url, [LARGE, np.arange(3.0), LARGE], storage_options=s3.options)
    monkeypatch.setattr(S3Response, "key_response", counted)
    with tracer.open_checkpoint(url, storage_options=s3.options) as checkpoint:
        assert_identical(checkpoint["1"], np.arange(3.0))
        first = sum(sent)
        checkpoint["1"]
    assert 0 < first == sum(sent) < 2.2e6


def test_only_a_long_remote_read_shows_a_bar(capsys, monkeypatch):
    tracer.save("memory://tests/long", LARGE)
    tracer.load("memory://tests/long")
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(files, "PROGRESS_DELAY", 0)
    tracer.load("memory://tests/long")
    assert "/6.40M" in capsys.readouterr().err


def test_threads_can_share_a_checkpoint():
    tracer.save("memory://tests/shared", [np.full(50_000, i) for i in range(16)])
    with tracer.open_checkpoint("memory://tests/shared") as file, concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda name: file[name].mean(), file)) == list(range(16))


def test_a_chained_url(path):
    import zipfile

    tracer.save(path, {"x": LARGE})
    with zipfile.ZipFile(path.with_suffix(".zip"), "w") as bundle:
        bundle.write(path, "inner")
    assert_identical(tracer.load(f"zip://inner::{path.with_suffix('.zip')}"), {"x": LARGE})


def test_a_missing_extra_is_named_without_the_password(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(tracer.TracerError, match=r"for memory://host/x is not(?s:.*)tracer-autodiff\[fsspec\]"):
        tracer.load("memory://name:password@host/x?signature=1")
