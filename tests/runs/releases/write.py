"""Writes `stored.tar.xz`, with the code of each earlier release: `python tests/runs/releases/write.py`.

For each it holds a finished run, and an interrupted run with the weights that it would have reached unbroken. The
second release goes on in the folder of the first, and uses what only it had. The third starts again.
"""

import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
LATER = ["run.tune_length=true", "ctc.more_updates=1", "mgmo.reward=length"]
CHANGES = {"ba8a1d7": [], "0292e3d": LATER, "30521a7": [*LATER, "cmlm.more_updates=1", "oaxe.floor=0.1"]}
LONGER = ["run.systems=mgmo", "finetune.updates=6"]
SENTENCES = ["The man found the red key in the garden today.", "", "The child."]


def run_release(commit, folder):
    archive = subprocess.run(
        ["git", "archive", commit, "mgmo_nb"], cwd=HERE.parents[2], capture_output=True, check=True
    )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    for name in ("program.py", "small.ini"):
        shutil.copy(HERE / name, folder)
    program = [sys.executable, "program.py", json.dumps([CHANGES[commit], LONGER, SENTENCES])]
    subprocess.run(program, cwd=folder, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)


def pack(folder, archive):
    """Files with the same content are stored once."""
    paths = [*folder.glob("*/translations.json"), *folder.glob("*/mgmo_nb/recipes/*.ini")]
    for name in ("finished", "interrupted", "unbroken/models/mgmo"):
        paths += sorted(path for path in folder.glob(f"*/{name}/**/*") if path.is_file())
    paths = [path for path in paths if path.name != "state-2.pt"]  # the checkpoint before the last
    first = {}
    with tarfile.open(archive, "w:xz") as files:
        for path in paths:
            entry, content = tarfile.TarInfo(path.relative_to(folder).as_posix()), path.read_bytes()
            if (name := first.setdefault(hashlib.sha256(content).digest(), entry.name)) == entry.name:
                entry.size = len(content)
            else:
                entry.type, entry.linkname = tarfile.LNKTYPE, name
            files.addfile(entry, io.BytesIO(content))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for commit in CHANGES:
            if commit == "0292e3d":
                shutil.copytree(Path(scratch, "ba8a1d7/finished/stages"), Path(scratch, commit, "finished/stages"))
            run_release(commit, Path(scratch, commit))
        pack(Path(scratch), HERE / "stored.tar.xz")
