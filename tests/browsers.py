"""Chromium, a server for the built site, and JupyterLab."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from mgmo_nb.runs.workspace import find_workspace

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
expect.set_options(timeout=60_000)


@contextmanager
def open_browser():
    found = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not found:
        pytest.skip("needs Chromium or Chrome on the path")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=found, args=QUIET) as browser:
        yield browser


@contextmanager
def open_page(browser):
    """A page with its own cache and storage, whose test fails if it asks for anything beyond this machine."""
    with browser.new_page(viewport={"width": 1400, "height": 1000}) as page:
        outside = []
        page.set_default_timeout(60_000)
        page.route(
            lambda url: urlsplit(url).hostname != "127.0.0.1", lambda r: (outside.append(r.request.url), r.abort())
        )
        yield page
        assert not outside


@contextmanager
def serving(folder):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def jupyter_lab(folder):
    """Yields the address of a notebook in `folder`, with `{}` for its path."""
    settings = folder / "home/lab/user-settings/@jupyterlab/notebook-extension/tracker.jupyterlab-settings"
    settings.parent.mkdir(parents=True)
    settings.write_text(json.dumps({"windowingMode": "none"}))  # or cells out of sight are not in the page

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port, token = probe.getsockname()[1], secrets.token_hex()
    environment = {**os.environ, "MGMO_RUNS_DIR": str(find_workspace().runs_dir.resolve()), "JUPYTER_TOKEN": token}
    environment |= {f"JUPYTER_{name}_DIR": str(folder / "home") for name in ("CONFIG", "DATA", "RUNTIME")}
    options = f"--no-browser --allow-root --ip=127.0.0.1 --port={port} --port-retries=0 --expose-app-in-browser"
    options += " --LabApp.news_url=None --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"
    command = [Path(sys.executable).with_name("jupyter-lab"), *options.split(), "--LabApp.extension_manager=readonly"]
    with subprocess.Popen(command, cwd=folder, env=environment) as server:
        try:
            while not list(folder.glob("home/jpserver-*.json")):
                assert server.poll() is None
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/lab/tree/{{}}?token={token}&reset"
        finally:
            server.terminate()
