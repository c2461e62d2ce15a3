"""Real processes that start at once: each is forked from a server that has imported the library."""

import gc
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
from pathlib import Path

from mgmo_nb.cli import main
from mgmo_nb.runs import runner
from mgmo_nb.training.trainer import Stepper

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tests.preload"])


def blank_report(results):
    (results.folder / "report.html").write_text("<html></html>\n")  # a run takes an empty file for a damaged one


def _run(arguments, folder, environment, limits, write_report):
    runner.write_report = write_report
    gc.freeze()  # or the collector would visit, and so copy, all of the server's memory
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has its background jobs ignore Ctrl-C
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, mode in enumerate(["rb", "wb", "wb"]):
        with open(folder / str(descriptor), mode) as file:
            os.dup2(file.fileno(), descriptor)
    for name, limit in limits.items():
        resource.setrlimit(name, (limit, limit))
    step, updates = Stepper.__call__, os.open(folder / "updates", os.O_WRONLY)

    def counted(*arguments, **named):
        os.write(updates, b".")
        return step(*arguments, **named)

    Stepper.__call__, sys.stdin, sys.argv = counted, os.fdopen(0), ["mgmo", *arguments]
    main()


class Command:
    """`mgmo` with these arguments, under these `resource` limits."""

    def __init__(self, *arguments, stdin="", limits=None):
        self._scratch = tempfile.TemporaryDirectory()
        self._folder = Path(self._scratch.name)
        for name in ("0", "1", "2", "updates"):
            (self._folder / name).write_bytes(stdin.encode() if name == "0" else b"")
        start = [*map(str, arguments)], self._folder, dict(os.environ), limits or {}, runner.write_report
        self.process = FORKS.Process(target=_run, args=start)
        self.process.start()

    @property
    def updates(self):
        """How many the trainer has begun."""
        return (self._folder / "updates").stat().st_size

    def wait(self):
        """The exit status, standard output and standard error."""
        self.process.join()
        return self.process.exitcode, *((self._folder / name).read_bytes().decode() for name in "12")
