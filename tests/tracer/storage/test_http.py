"""Reading from web servers that misbehave, directly and through each cache."""

import http.server
import threading
import traceback
import zlib

import numpy as np
import pytest
import safetensors.numpy

import tracer
from tests.tracer.storage.conftest import LOOPBACK
from tests.tracer.storage.support import assert_identical
from tracer.storage import failures, files

# Another tool's file, so that no checksum covers for a cache that is wrong.
TREE = {"a": np.arange(1.0, 300_000), "b": np.arange(2.0, 300_000)}
CACHES = ["simplecache::", "filecache::", "blockcache::"]
SECRET = "hunter2"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.requests += 1
        fault, body = site.fault(site.requests), site.body
        if self.path == "/moved":
            return self.answer(302, {"Location": f"/file?signature={SECRET}"})
        if isinstance(fault, int):
            return self.answer(fault, {"Content-Length": 0})
        status, headers = 200, {"ETag": zlib.crc32(body), "Content-Length": len(body)} | site.headers
        if site.has_ranges and "Range" in self.headers:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            status, body = 206, body[first : last + 1]
            headers["Content-Length"] = len(body)
        self.answer(status, headers)
        if self.command == "GET":
            site.sent += len(body)
            self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)
        return None

    do_HEAD = do_GET

    def answer(self, status, headers):
        self.send_response_only(status)
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()


class Site(http.server.ThreadingHTTPServer):
    body, headers, has_ranges, requests, sent = safetensors.numpy.save(TREE), {}, True, 0, 0

    def fault(self, number):
        """A status, or "cut", for the request of that number."""

    def handle_error(self, *_):
        """Clients hang up on bodies that they do not need."""

    def stop(self):
        self.shutdown()
        self.server_close()


@pytest.fixture
def site(no_cloud, monkeypatch):
    monkeypatch.setattr(failures, "RETRY_DELAYS", (0, 0, 0))
    server = Site((LOOPBACK, 0), Handler)
    server.host = f"{LOOPBACK}:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.stop()


@pytest.fixture
def opened(site, tmp_path):
    def opened(cache, folder="cache"):
        options = {"cache_storage": str(tmp_path / folder)} if cache else None
        return tracer.open_checkpoint(f"{cache}http://{site.host}/file", storage_options=options)

    return opened


def assert_loads(checkpoint, tree=TREE):
    with checkpoint:
        assert_identical(checkpoint.load(), tree)


@pytest.mark.parametrize("cache", CACHES)
def test_a_cached_file_loads_with_its_server_down(site, opened, cache):
    assert_loads(opened(cache))
    site.stop()
    assert_loads(opened(cache))
    with pytest.raises(ConnectionError):
        opened(cache, "empty")


def test_a_block_cache_fetches_what_is_read_and_never_mixes_versions(site, opened):
    for _ in range(2):
        with opened("blockcache::") as checkpoint:
            assert_identical(checkpoint["a"], TREE["a"])
    assert site.sent < len(site.body)
    negated = {name: -array for name, array in TREE.items()}
    with opened("blockcache::") as checkpoint:
        site.body = safetensors.numpy.save(negated)
        with pytest.raises(tracer.TracerError, match="was replaced"):
            checkpoint["b"]
    assert_loads(opened("blockcache::"), negated)
    site.body = Site.body
    assert_loads(opened("blockcache::"))


def test_blocks_that_never_came_are_not_cached(site, opened):
    with opened("blockcache::") as checkpoint:
        checkpoint["a"]
    site.fault = lambda number: 503
    with opened("blockcache::") as checkpoint:
        assert_identical(checkpoint["a"], TREE["a"])
        with pytest.raises(ConnectionError):
            checkpoint["b"]
    site.fault = lambda number: None
    assert_loads(opened("blockcache::"))


@pytest.mark.parametrize("cache", CACHES)
def test_a_damaged_copy_is_fetched_again(site, opened, cache, tmp_path):
    assert_loads(opened(cache))
    max((tmp_path / "cache").rglob("*"), key=lambda file: file.stat().st_size).write_bytes(site.body[:1000])
    with pytest.raises(tracer.TracerError, match="truncated"):
        opened(cache)
    assert_loads(opened(cache))


@pytest.mark.parametrize("cache", ["", *CACHES])
@pytest.mark.parametrize("headers", [{}, {"Accept-Ranges": "none"}, {"Content-Length": None}], ids=str)
def test_a_server_without_ranges(site, opened, cache, headers):
    site.has_ranges, site.headers = False, headers
    assert_loads(opened(cache))


@pytest.mark.parametrize("cache", ["", *CACHES])
@pytest.mark.parametrize("fault", [503, "cut"])
def test_any_two_requests_in_a_row_may_fail(site, opened, cache, fault):
    assert_loads(opened(cache))
    for first in range(1, site.requests + 1):
        site.requests, site.fault = 0, {first: fault, first + 1: fault}.get
        assert_loads(opened(cache, f"cache{first}"))


@pytest.mark.parametrize("cache", ["", *CACHES])
@pytest.mark.parametrize(
    "status, kind", {404: FileNotFoundError, 403: PermissionError, 503: ConnectionError, 418: OSError}.items()
)
def test_only_a_missing_file_is_called_missing(site, opened, cache, status, kind):
    site.fault = lambda number: status
    with pytest.raises(kind, match=f"status {status}") as caught:
        opened(cache)
    assert isinstance(caught.value, FileNotFoundError) == (status == 404)


def assert_keeps_the_secret(call, *args, **options):
    with pytest.raises((OSError, tracer.TracerError)) as caught:
        call(*args, **options)
    error = caught.value
    while error is not None:
        assert SECRET not in "".join([repr(error), *traceback.format_exception(error)])
        error = error.__cause__ or error.__context__


MISHAPS = {
    "missing": lambda site: setattr(site, "fault", lambda number: 404),
    "expired": lambda site: setattr(site, "fault", lambda number: 403),
    "cut": lambda site: setattr(site, "fault", lambda number: "cut"),
    "not a checkpoint": lambda site: setattr(site, "body", b"<html></html>"),
    "down": Site.stop,
}
SIGNED = ["http://{}/file?next=http://x/y&signature=" + SECRET, f"http://me:{SECRET}@{{}}/file", "http://{}/moved"]


@pytest.mark.parametrize("cache", ["", "filecache::", "blockcache::", "zip://inner::"])
@pytest.mark.parametrize("mishap", MISHAPS)
@pytest.mark.parametrize("url", SIGNED[:2])
def test_no_error_shows_a_secret(site, cache, mishap, url):
    MISHAPS[mishap](site)
    assert_keeps_the_secret(tracer.load, cache + url.format(site.host))


def test_nor_one_from_a_late_read_a_redirect_a_save_or_another_file_system(site, s3, tmp_path):
    with tracer.open_checkpoint(SIGNED[0].format(site.host)) as checkpoint:
        site.fault = lambda number: 403
        assert_keeps_the_secret(checkpoint.load)
    assert_keeps_the_secret(tracer.load, SIGNED[2].format(site.host))
    assert_keeps_the_secret(tracer.save, SIGNED[0].format(site.host), 1)
    assert_keeps_the_secret(tracer.load, f"memory://absent?signature={SECRET}")
    assert_keeps_the_secret(tracer.load_graph, f"{tmp_path.as_uri()}/absent?signature={SECRET}")
    assert_keeps_the_secret(tracer.save, f"s3://key:{SECRET}/more@bucket/x", 1, storage_options=s3.options)


def test_nor_does_a_bar_a_repr_or_the_quoted_line(site, capsys, monkeypatch):
    monkeypatch.setattr(files, "PROGRESS_DELAY", 0)
    with tracer.open_checkpoint(SIGNED[0].format(site.host)) as checkpoint:
        checkpoint.load()
    for text in (capsys.readouterr().err, repr(checkpoint)):
        assert f"{site.host}/file" in text and SECRET not in text
    tracer.save("memory://tests/quoted?signature=hunter2", 1)
    with pytest.raises(tracer.TracerError, match='load_graph."memory://tests/quoted"'):
        tracer.load_graph("memory://tests/quoted?signature=hunter2")


@pytest.mark.parametrize(
    "url, shown",
    {
        "https://me:p@ss@host:8/a@b?c=d@e": "https://host:8/a@b",
        "https://token@host?c=d@e": "https://host",
        "ftp://me:wh?t's this@host/a b": "ftp://host/a b",
        "zip://a::https://me:pass@host/b.zip?c=d e": "zip://a::https://host/b.zip",
        "runs/what?": "runs/what?",
    }.items(),
)
def test_what_is_shown_of_a_url(url, shown):
    assert failures.shown(url) == shown
