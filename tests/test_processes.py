"""Two processes that train one objective."""

import os
import socket

import torch
from forked import FORKS

from mgmo_nb.experiments.trainer import Stepper, TrainingSettings, train
from mgmo_nb.models.objective import Objective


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


def work(rank, port, folder):
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "MASTER_PORT": port}
    os.environ.update({name: str(value) for name, value in place.items()}, MASTER_ADDR="127.0.0.1")
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)  # loopback
    torch.save(learn(folder / "two"), folder / f"{rank}.pt")


def test_unequal_shares_give_one_processs_gradient(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    processes = [FORKS.Process(target=work, args=(rank, port, tmp_path), daemon=True) for rank in range(2)]
    for process in processes:
        process.start()
    expected = learn(tmp_path / "one")
    for rank, process in enumerate(processes):
        process.join(120)
        assert process.exitcode == 0
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected, rtol=1e-5, atol=1e-6)
    assert len(expected[0]) == 4
