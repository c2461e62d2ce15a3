"""What the server of `forked` does once, so that no command has to: the slow imports, and parsing the package."""

import gc
from importlib import import_module

from mgmo_nb.core.sources import code_digests, imported_sources

for name in ["cli", "runs.sweep", "runs.runner", "runs.record", "inference.exporting", "bench.suite"]:
    import_module(f"mgmo_nb.{name}")
for name in ["torch._dynamo", "torch.distributed.tensor", "nltk"]:
    import_module(name)
code_digests((module, "*") for module in imported_sources())
gc.freeze()
