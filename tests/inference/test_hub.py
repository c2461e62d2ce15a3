"""A model travels with its card, through a local server that answers as the Hugging Face Hub does."""

import shutil
import threading
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from conftest import TINY, weights
from huggingface_hub import ModelCard, constants

import mgmo_nb
from mgmo_nb import MgmoError, Translator
from mgmo_nb.inference.exporting import export_model
from mgmo_nb.inference.pretrained import download_ours


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        _, _, repository, _, _, name = self.path.split("/")
        path = self.server.root / repository / name
        content = path.read_bytes() if path.is_file() else b""
        self.server.asked.append(name)
        self.send_response(200 if content else 404)
        self.send_header("X-Repo-Commit", "c" * 40)
        self.send_header("X-Error-Code", "" if content else "EntryNotFound" if path.parent.is_dir() else "RepoNotFound")
        self.send_header("ETag", f'"{sha256(content).hexdigest()}"')
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, server.asked = tmp_path / "hub", []
        monkeypatch.setattr(constants, "ENDPOINT", address := f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
    download_ours.cache_clear()


def test_a_model_and_its_export_have_a_card_and_load_from_the_hub(hub, finished, model, pairs):
    shutil.copytree(model, hub.root / "model")
    export_model(model, hub.root / "export")
    bleu = finished.scores.query("system == 'mgmo' and split == 'test'").bleu.iloc[-1]
    sources = [source for source, _ in pairs[:5]]
    for name in ("model", "export"):
        card = ModelCard.load(hub.root / name / "README.md")
        assert card.data.language == ["en", "de"] and card.data.pipeline_tag == "translation"
        assert f"BLEU {bleu:.1f}" in card.text and "mgmo run" in card.text and str(model.parents[2]) not in card.text
        assert Translator.load(f"hf:me/{name}").translate(sources) == Translator.load(hub.root / name).translate(
            sources
        )


def test_a_cached_model_opens_without_the_network(hub, model, monkeypatch):
    shutil.copytree(model, hub.root / "model")  # which has no shortlist
    export_model(model, hub.root / "export")  # which has no config.json
    online = [download_ours(f"hf:me/{name}") for name in ("model", "export")]
    download_ours.cache_clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert all(online) and [download_ours(f"hf:me/{name}") for name in ("model", "export")] == online


def test_a_run_takes_our_teacher_from_the_hub(hub, finished, own, tmp_path):
    shutil.copytree(finished.folder / "models/teacher", hub.root / "teacher")
    mgmo_nb.run(TINY, tmp_path / "run", changes=[*own, "run.teacher_model=hf:me/teacher", "run.systems=teacher"])
    assert weights(tmp_path / "run")["teacher"] == weights(finished.folder)["teacher"]


def test_what_is_not_ours_is_refused_and_not_fetched(hub):
    (hub.root / "other").mkdir(parents=True)
    (hub.root / "other/config.json").write_text('{"model_type": "t5"}')
    with pytest.raises(MgmoError, match="Use it as run.teacher_model"):
        Translator.load("hf:me/other")
    with pytest.raises(MgmoError, match="Could not download hf:me/none"):
        Translator.load("hf:me/none")
    assert set(hub.asked) == {"config.json"}


def test_an_edited_card_stays(folder, own):
    (card := folder / "models/mgmo/README.md").write_text("Mine.")
    mgmo_nb.run(TINY, folder, changes=own)
    assert card.read_text() == "Mine."
