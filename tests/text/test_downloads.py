"""Downloads, against a server on loopback."""

import hashlib
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pooch
import pytest

from mgmo_nb import MgmoError
from mgmo_nb.text import downloads
from mgmo_nb.text.downloads import fetch

CONTENT = b"Ein Satz.\n" * 100
SHA256 = hashlib.sha256(CONTENT).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        is_refused = self.path == "/limited" and self.server.requests < 3
        self.send_response(404 if self.path == "/missing" else 429 if is_refused else 200)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write({"/short": CONTENT[:50], "/wrong": CONTENT.upper()}.get(self.path, CONTENT))


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setattr(pooch.core, "time", SimpleNamespace(sleep=lambda seconds: None))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = 0, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_file_is_fetched_once(server):
    for _ in range(2):
        assert fetch(f"{server.url}/good", SHA256, "a/b.txt", None).read_bytes() == CONTENT
    assert server.requests == 1


def test_a_server_that_limits_requests_is_asked_again(server):
    assert fetch(f"{server.url}/limited", SHA256, "b.txt", None).read_bytes() == CONTENT


@pytest.mark.parametrize("path", ["short", "wrong", "missing"])
def test_a_bad_download_is_refused_and_not_kept(server, tmp_path, path):
    with pytest.raises(MgmoError, match="--data-dir"):
        fetch(f"{server.url}/{path}", SHA256, "a/b.txt", None)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_without_a_network_the_refusal_says_how_to_bring_the_file(server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(MgmoError, match="ConnectionError.*\nSave it as DIR/a/b.txt"):
        fetch(f"{server.url}/good", SHA256, "a/b.txt", None)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_spoilt_file_leaves_the_cache(server):
    fetch(f"{server.url}/good", SHA256, "b.txt", None).write_bytes(b"spoilt")
    assert (path := fetch(f"{server.url}/good", SHA256, "b.txt", None)).read_bytes() == CONTENT
    path.write_bytes(b"spoilt")
    with pytest.raises(MgmoError, match="--data-dir"):
        fetch(f"{server.url}/missing", SHA256, "b.txt", None)
    assert not path.exists()


def test_the_data_folder_comes_first_and_is_checked(server, tmp_path):
    (tmp_path / "b.txt").write_bytes(CONTENT)
    assert fetch(f"{server.url}/good", SHA256, "b.txt", tmp_path) == tmp_path / "b.txt"
    with pytest.raises(MgmoError, match="checksum"):
        fetch(f"{server.url}/good", "0" * 64, "b.txt", tmp_path)
    assert server.requests == 0


def test_europarl_is_downloaded_and_converted_to_the_published_text(server, data_dir, monkeypatch):
    sitting = (data_dir / "europarl-fr-en/xml-files/ep-00-10-03.xml").read_bytes()
    monkeypatch.setattr(sys.modules[__name__], "CONTENT", sitting)
    monkeypatch.setattr(downloads, "_EUROPARL_URL", f"{server.url}/")
    downloaded = list(downloads.europarl_pairs("valid", "fr", "en")())
    assert len(downloaded) == 3293 and downloaded == list(downloads.europarl_pairs("valid", "fr", "en", data_dir)())
    assert server.requests == 1
    with pytest.raises(MgmoError, match="checksum is wrong"):  # the server sends that sitting for any name
        downloads.europarl_pairs("test", "fr", "en")
