"""The full-size recipes, on small files in the real format."""

import json
import re
import threading
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import ROOT, extending, mgmo
from huggingface_hub import constants

import mgmo_nb
from mgmo_nb import MgmoError
from mgmo_nb.metrics.scores import literature_bleu
from mgmo_nb.runs.recipe import load_recipe
from mgmo_nb.runs.request import Request, plan_of
from mgmo_nb.text.downloads import WMT, wmt_files
from mgmo_nb.text.lines import read_lines

RECIPES = ["wmt14-en-de", "wmt16-en-ro", "wmt-en-de-bt", "wmt-en-tr-bt"]
TRAINING = ["teacher", "cmlm", "finetune", "language_model"]


def write_wmt(data_dir, recipe, pairs, held_out=4):
    """Lay English pairs out as the Hub does. Returns the changes that name monolingual text, if it is needed."""
    data, rows = load_recipe(recipe).data, pairs[2 * held_out :]
    files = {"validation-00000-of-00001": pairs[:held_out], "test-00000-of-00001": pairs[held_out : 2 * held_out]}
    files |= {f"train-0000{n}-of-00002": rows[n::2] for n in range(2)}
    (data_dir / data.corpus).mkdir(parents=True)
    for name, some in files.items():
        entries = [{"translation": {data.target: other, "en": english}} for english, other in some]
        pq.write_table(pa.Table.from_pylist(entries), data_dir / data.corpus / f"{name}.parquet")
    english, other = ([pair[side] for pair in rows[:200]] for side in range(2))
    return {"data.mono_source": english, "data.mono_target": other} if recipe.endswith("-bt") else {}


def few_updates(tokens):
    return {f"{section}.{key}": value for section in TRAINING for key, value in [("updates", 2), ("tokens", tokens)]}


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_setting_says_whose_it_is(recipe):
    lines = (ROOT / f"mgmo_nb/recipes/{recipe}.ini").read_text().splitlines()
    settings = [line for line in lines if re.match(r"(?!extends)\w+ =", line)]
    assert settings and not [line for line in settings if not re.search(r"  # (paper|ours)(: .+)?$", line)]
    assert round(load_recipe(recipe).model.weights / 1e6) == 44  # Transformer-base, without its embeddings


@pytest.mark.parametrize("recipe", RECIPES)
def test_either_direction_reads_the_same_files(tmp_path, pairs, recipe):
    more, other = write_wmt(tmp_path, recipe, pairs[:40]), load_recipe(recipe).data.target
    forward, backward = (
        plan_of(Request(recipe, tmp_path / "run", tmp_path, {**more, "data.source": source, "data.target": target}))
        for source, target in [("en", other), (other, "en")]
    )
    assert sorted(forward.corpus.train()) == sorted(pairs[8:40]) == sorted(p[::-1] for p in backward.corpus.train())
    assert (forward.corpus.valid, backward.corpus.test) == (pairs[:4], [pair[::-1] for pair in pairs[4:8]])


@pytest.mark.parametrize("recipe, variant", [("wmt16-en-ro", "fold:ro"), ("wmt-en-tr-bt", "hyphens:split")])
def test_a_narrow_model_goes_through_every_stage(tmp_path, pairs, recipe, variant):
    changes = write_wmt(tmp_path, recipe, pairs[:100])
    short = extending(recipe, tmp_path / "short.ini", few_updates(100) | {"bt.tokens": 50})
    changes |= {f"model.{key}": 16 for key in ("width", "feed_forward")}
    changes |= {f"model.{key}": 1 for key in ("encoder_layers", "decoder_layers")}
    changes["run.systems"] = "e2e_crt" if recipe.endswith("-bt") else "teacher,mgmo"
    results = mgmo_nb.run(short, tmp_path / "run", tmp_path, changes, scale=0.5)
    assert "literature's BLEU" in results.summary() and results.scores.literature_signature.str.endswith(variant).all()
    for row in results.scores.itertuples():
        language, name = row.direction[-2:], f"{row.system}.{row.direction}.seed1.{row.decoding}.txt"
        texts = (
            [*read_lines(results.folder / n)] for n in (f"hypotheses/{row.split}/{name}", f"{row.split}.{language}")
        )
        expected = literature_bleu(*texts, load_recipe(recipe).run.literature_bleu, language)
        assert (row.literature_bleu, row.literature_signature) == pytest.approx(tuple(expected.values()), abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_rehearsal_at_the_real_size(tmp_path, data_dir, recipe):
    """Europarl's German stands in for each other language; it is large enough to fill the vocabulary."""
    pairs = list(zip(*(read_lines(data_dir / f"europarl/europarl.{side}.gz") for side in ("en", "de")), strict=True))
    short = [pair for pair in pairs if 5 < len(pair[0].split()) < 9][:2]
    changes = write_wmt(tmp_path, recipe, short + pairs, held_out=1) | few_updates(64)
    changes |= {"bt.tokens": 32, "distill.share": 0.00004}
    changes["run.systems"] = "e2e_crt" if recipe.endswith("-bt") else "teacher,mgmo"
    results = mgmo_nb.run(recipe, tmp_path / "run", tmp_path, changes)
    model = mgmo_nb.Translator.load(results.folder / "models" / results.scores.system.iloc[-1], engine="torch").model
    assert model.embedding.weight.shape == (load_recipe(recipe).tokenizer.vocab_size, 512)
    assert results.table("curves").query("figure == 'loss' and update == 2").value.notna().any()


def test_folded_bleu_is_the_published_figure(data_dir):
    systems = data_dir / "wmt16-en-ro-systems"
    hypotheses, references = ([*read_lines(next(systems.glob(f"{name}*")))] for name in ("mgmo", "ref"))
    assert round(literature_bleu(hypotheses, references, "folded", "ro")["literature_bleu"], 2) == 32.28


def test_missing_text_is_named_before_any_download(tmp_path):
    assert "data.mono_target" in mgmo("run", "wmt-en-de-bt", "--run-dir", tmp_path, ok=False)
    assert "only ro and en" in mgmo("run", "wmt16-en-ro", "--run-dir", tmp_path, "--set", "data.target=de", ok=False)


def test_a_copy_that_lacks_a_shard_is_refused(tmp_path, pairs):
    write_wmt(tmp_path, "wmt14-en-de", pairs[:20])
    (tmp_path / "wmt14/de-en/train-00001-of-00002.parquet").unlink()
    with pytest.raises(MgmoError, match="Only 1 file"):
        wmt_files("wmt14/de-en", "train", tmp_path)


class Hub(BaseHTTPRequestHandler):
    """One revision of `wmt/wmt16`."""

    REVISION = WMT["wmt16/ro-en"]
    FILES = {name: name.encode() for name in ("ro-en/test-00000-of-00001.parquet", "tr-en/test-00000-of-00001.parquet")}

    def do_GET(self):
        path, api = unquote(urlsplit(self.path).path), "/api/datasets/wmt/wmt16"
        tree = [
            {"type": "file", "path": n, "size": len(b), "oid": sha256(b).hexdigest()} for n, b in self.FILES.items()
        ]
        about = {"id": "wmt/wmt16", "sha": self.REVISION, "siblings": [{"rfilename": name} for name in self.FILES]}
        pages = {f"/datasets/wmt/wmt16/resolve/{self.REVISION}/{name}": body for name, body in self.FILES.items()}
        for kind, content in [("revision", about), ("tree", tree)]:
            pages[f"{api}/{kind}/{self.REVISION}"] = json.dumps(content).encode()
        body = pages.get(path, b"")
        self.server.paths.append(path)
        self.send_response(200 if body else 404)
        headers = {"Content-Length": len(body), "ETag": f'"{sha256(body).hexdigest()}"', "X-Repo-Commit": self.REVISION}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.paths = []
        for name, value in [("ENDPOINT", f"http://127.0.0.1:{server.server_port}"), ("HF_HUB_CACHE", str(tmp_path))]:
            monkeypatch.setattr(constants, name, value)
        template = constants.ENDPOINT + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_the_hub_is_asked_for_one_revision_and_one_set(hub):
    (path,) = wmt_files("wmt16/ro-en", "test")
    assert path.read_bytes() == b"ro-en/test-00000-of-00001.parquet"
    assert hub.paths and not [path for path in hub.paths if "tr-en" in path]
    with pytest.raises(MgmoError, match=r"(?s)Could not download wmt14/de-en.*--data-dir"):
        wmt_files("wmt14/de-en", "test")
