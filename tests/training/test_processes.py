"""Two processes that train one objective, and that share a whole run."""

import json
import os
import socket
import subprocess
import sys
import time

import pytest
import torch
from accelerate import notebook_launcher
from conftest import MGMO, TINY, TINY_BT, write_corpus
from forked import FORKS, Command
from safetensors.torch import load_file

import mgmo_nb
from mgmo_nb import Translator
from mgmo_nb.objectives.objective import Objective
from mgmo_nb.report.results import Results
from mgmo_nb.training.trainer import Stepper, TrainingSettings, train


class TwoHeads(Objective):
    """Each part reaches one head, and none reaches the third."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.heads = torch.nn.ModuleList(torch.nn.Linear(4, 4) for _ in range(3))

    def forward(self, part):
        head, x = part
        loss = self.heads[head](x).square().sum()
        return {"loss": loss, f"head {head}": loss}


def learn(folder):
    """The gradient of three parts; then the weights and curves after updates of one, three and two parts."""
    rows = torch.randn(3, 5, 4, generator=torch.Generator().manual_seed(1))
    parts, cpu = list(zip([0, 1, 0], rows, strict=True)), torch.device("cpu")
    settings, objective = TrainingSettings(updates=3, validate_every=1, clip=1e9), TwoHeads()
    Stepper(objective, settings, cpu, "fp32")(parts, 0.0)
    gradients = {name: p.grad for name, p in objective.named_parameters() if p.grad is not None}
    updates = [parts[:1], parts, parts[:2]]
    progress = train(objective, lambda _: iter(updates), float, settings, folder, seed=1, device=cpu, precision="fp32")
    return gradients, objective.state_dict(), {f"{update} {name}": value for update, name, value in progress.curves}


LOOPBACK = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def place(rank, port):
    numbers = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "MASTER_PORT": port}
    return {name: str(value) for name, value in numbers.items()} | {"MASTER_ADDR": "127.0.0.1"} | LOOPBACK


def work(rank, port, folder):
    os.environ.update(place(rank, port))
    torch.save(learn(folder / "two"), folder / f"{rank}.pt")


def test_unequal_shares_give_one_processs_gradient(tmp_path):
    port = free_port()
    processes = [FORKS.Process(target=work, args=(rank, port, tmp_path), daemon=True) for rank in range(2)]
    for process in processes:
        process.start()
    expected = learn(tmp_path / "one")
    for rank, process in enumerate(processes):
        process.join(120)
        assert process.exitcode == 0
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected, rtol=1e-5, atol=1e-6)
    assert len(expected[0]) == 4


class Pair:
    """`mgmo` in two processes, with the environment that `torchrun` gives them."""

    def __init__(self, monkeypatch, *arguments):
        port, self.commands = free_port(), []
        for rank in range(2):
            with monkeypatch.context() as patch:
                for name, value in place(rank, port).items():
                    patch.setenv(name, value)
                self.commands.append(Command(*arguments))

    def wait(self):
        return [command.wait() for command in self.commands]


def tensors(folder):
    return {path.parent.name: load_file(path) for path in folder.glob("models/*/model.safetensors")}


def in_parts(*sections):
    return [f"{section}.accumulate=2" for section in sections]


ONE_PASS = ["run.systems=teacher,mgmo", *in_parts("teacher", "cmlm", "finetune")]
TWO_WAY = ["run.systems=e2e_crt", "bt.reuse=0.8", "bt.tokens=60", *in_parts("teacher", "language_model", "finetune")]


def arguments(recipe, folder, changes):
    return ["run", recipe, "--run-dir", folder, *(word for change in changes for word in ("--set", change))]


@pytest.mark.parametrize("recipe", [TINY, TINY_BT], ids=["mgmo", "crt"])
def test_a_killed_pair_resumes_to_the_models_of_one_process(recipe, tmp_path, monkeypatch, pairs):
    """The corpus is so small that back-translation reuses latents that the other process inferred."""
    prefix = write_corpus(tmp_path / "text", pairs[:60])
    changes = [f"data.train={prefix}", *(ONE_PASS if recipe == TINY else TWO_WAY)]
    changes += [f"data.mono_source={prefix}.en", f"data.mono_target={prefix}.de"] * (recipe == TINY_BT)
    changes += [f"{name}.updates=10" for name in ("teacher", "cmlm" if recipe == TINY else "language_model")]
    changes += ["finetune.updates=24", "finetune.validate_every=6"]
    killed = Pair(monkeypatch, *arguments(recipe, tmp_path / "two", changes))
    while not list(tmp_path.glob("two/stages/*.seed1-*/checkpoints/state-6.pt")):
        assert killed.commands[0].process.is_alive(), killed.wait()
        time.sleep(0.005)
    killed.commands[1].process.kill()
    assert killed.wait()[0][0] == 1

    resumed = Pair(monkeypatch, *arguments(recipe, tmp_path / "two", changes))
    expected = mgmo_nb.run(recipe, tmp_path / "one", changes=changes)
    (status, out, err), second = resumed.wait()
    assert status == 0 and "resuming after update" in err and "Report:" in out
    assert second == (0, "", "") and resumed.commands[1].updates == resumed.commands[0].updates > 0
    torch.testing.assert_close(tensors(tmp_path / "two"), tensors(expected.folder), rtol=0, atol=2e-3)
    assert len(tensors(expected.folder)) == 2


def spy_on_writes(rank, port, folder, changes):
    os.environ.update(place(rank, port))
    written, translated, generate = [], [], Translator.generate

    def note(event, details):
        if event == "open" and str(details[0]).startswith(str(folder)) and details[2] & (os.O_WRONLY | os.O_RDWR):
            written.append(details[0])

    sys.addaudithook(note)
    Translator.generate = lambda self, sources, *more: translated.append(len(sources)) or generate(self, sources, *more)
    scores = mgmo_nb.run(TINY, folder, changes=changes, scale=0.02).scores
    (folder.parent / f"{rank}.json").write_text(json.dumps([len(written), translated, len(scores)]))


def test_both_distil_and_one_writes(tmp_path, own):
    port, changes = free_port(), [*own, "run.systems=mgmo", "distill.engine=torch"]
    processes = [FORKS.Process(target=spy_on_writes, args=(n, port, tmp_path / "run", changes)) for n in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
        assert process.exitcode == 0
    leader, other = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert leader[0] > 0 and 6 in leader[1] and other == [0, [5], leader[2]]  # 11 pairs are distilled


SHORT = ["run.systems=mgmo", "data.held_out=4", "distill.enabled=false"]


@pytest.mark.slow
def test_under_torchrun_mgmo_gains_on_the_toy_recipe(tmp_path):
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    command = [*launcher, "--nproc-per-node=2", "--no-python", *MGMO, "run", "toy", "--run-dir", tmp_path]
    done = subprocess.run(command, env=os.environ | LOOPBACK, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.count("Report:") == 1, done.stderr
    results = Results(tmp_path)
    assert all(results.gain("mgmo", baseline, "plain").low > 0 for baseline in ("cmlm", "xe_control"))


def test_no_thread_of_a_process_group_outlives_python():
    """One that does can abort the process after its work is done, and `torchrun` then reports a failure."""
    if not os.path.isdir("/proc/self/task"):
        pytest.skip("needs Linux, to list the threads")
    program = """
import atexit, pathlib, torch
from mgmo_nb.training.processes import find_process_group
atexit.register(lambda: print(*(x.read_text() for x in pathlib.Path("/proc/self/task").glob("*/comm"))))
find_process_group(torch.device("cpu")).lead(lambda: None)
"""
    port = free_port()
    processes = [
        subprocess.Popen([sys.executable, "-c", program], env=os.environ | place(rank, port), stdout=subprocess.PIPE)
        for rank in range(2)
    ]
    for process in processes:
        threads, _ = process.communicate()
        assert process.returncode == 0 and b"python" in threads and b"gloo" not in threads


def from_a_notebook(folder):
    os.environ.update(LOOPBACK)
    notebook_launcher(mgmo_nb.run, (TINY, folder, None, SHORT, 0.02), num_processes=2, use_port=str(free_port()))


def test_notebook_launcher(tmp_path):
    (kernel := FORKS.Process(target=from_a_notebook, args=(tmp_path,))).start()
    kernel.join(180)
    assert kernel.exitcode == 0 and "2 × " in (tmp_path / "stages.csv").read_text()
