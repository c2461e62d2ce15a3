"""Hardware and file systems that we do not have, played by stand-ins."""

import errno
import fcntl
import os
import signal
import subprocess
import sys

import pytest
import torch
from conftest import ROOT
from nbdev.config import get_config

from mgmo_nb import MgmoError
from mgmo_nb.core.messages import MgmoWarning
from mgmo_nb.runs import run_folder
from mgmo_nb.training.hardware import choose_device


@pytest.mark.parametrize("capability, is_usable", [((6, 0), False), ((7, 0), False), ((7, 5), True), ((8, 9), True)])
def test_a_gpu_that_pytorch_has_no_code_for_is_not_taken(monkeypatch, capability, is_usable):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_100", "compute_120"])
    if is_usable:
        assert choose_device("auto").type == "cuda"
        return
    with pytest.warns(MgmoWarning, match="so old a GPU"):
        assert choose_device("auto").type == "cpu"
    with pytest.raises(MgmoError, match="so old a GPU"):
        choose_device("cuda")


def test_without_flock_a_live_run_keeps_its_folder_and_a_killed_one_does_not(tmp_path, monkeypatch):
    def no_flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", no_flock)
    monkeypatch.setattr(run_folder, "_LEASE_SECONDS", 1)
    (tmp_path / "stages").mkdir()
    program = (  # the other job runs on another node, so its process number tells us nothing
        "import socket, sys, time; socket.gethostname = lambda: 'another-node'; import filelock;"
        " lease = filelock.SoftFileLease(sys.argv[1], lease_duration=1); lease.acquire(); print(flush=True);"
        " time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", program, tmp_path / "stages/lease"], stdout=subprocess.PIPE) as other:
        try:
            other.stdout.readline()
            with pytest.raises(MgmoError, match="Another run"), run_folder.claim(tmp_path):
                pass
        finally:
            os.kill(other.pid, signal.SIGKILL)
    with run_folder.claim(tmp_path):
        assert (tmp_path / "stages/format.json").is_file()


def test_nbdev_does_not_write_the_readme():
    config = get_config(ROOT)
    assert not (config.nbs_path / config.readme_nb).exists()
