# Each target creates .venv on first use. `make run RECIPE=multi30k ARGS="--scale 0.05"` passes arguments on.
PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
READY := .venv/.ready

.PHONY: run lab wheel handout docs pages test test-notebooks test-slow gpu-check lint export outputs

# The toy recipes' models are too small to gain from a second thread, so two of their stages run side by side.
run: $(READY)
	$(BIN)/mgmo run $(RECIPE) $(if $(filter-out toy toy-bt,$(RECIPE)),,--jobs 2) $(ARGS)

lab: $(READY)
	$(BIN)/jupyter lab --LabApp.default_url=/lab/tree/nbs/index.ipynb $(ARGS)

# The package as one file in dist/, which a chapter installs on Colab or Kaggle.
wheel: .venv/.nbdev
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist .

# The chapters without their solutions, in handout/.
handout: $(READY)
	$(BIN)/python -c "from pathlib import Path; from tools.handout import write_handout; write_handout(Path('nbs'), Path('handout'))"

# The site, in _docs/. It shows the notebooks' stored outputs, so nothing is trained.
# Given workers, Quarto would compile the theme again for each page.
CONDA := $(shell command -v micromamba || command -v mamba || command -v conda)
QUARTO_ENV := $(if $(shell command -v quarto),,$(CURDIR)/.quarto-env)
NPM_PACKAGES := onnxruntime-web@1.31.1 katex@0.19.4
docs: pages $(READY) .npm-packages/.ready
	$(BIN)/python -c "from tools.assets import add_assets; add_assets('_docs', '.npm-packages')"

pages: .venv/.nbdev $(if $(QUARTO_ENV),.quarto-env/.ready)
	rm -rf _proc
	PYTHONPATH="$(CURDIR)" $(if $(QUARTO_ENV),"$(CONDA)" run --prefix "$(QUARTO_ENV)") $(BIN)/nbdev-docs --n-workers 0

.npm-packages/.ready: Makefile
	@command -v npm >/dev/null || { echo "The site needs npm, to fetch $(NPM_PACKAGES). Install Node.js." >&2; exit 1; }
	rm -rf .npm-packages && mkdir .npm-packages
	cd .npm-packages && npm pack --silent --ignore-scripts $(NPM_PACKAGES)
	touch $@

.quarto-env/.ready:
	@test -n "$(CONDA)" || { echo "The site needs Quarto. Install it from quarto.org, or install micromamba." >&2; exit 1; }
	rm -rf .quarto-env
	"$(CONDA)" create --yes --quiet --prefix "$(QUARTO_ENV)" --override-channels --channel conda-forge quarto=1.9.38
	touch $@

# Some tests open the site, so under `make --jobs 3 docs test` pytest waits for it.
test: lint test-notebooks $(filter docs,$(MAKECMDGOALS))
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-notebooks: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/nbdev-test --n-workers 2

test-slow: $(READY)
	$(BIN)/pytest -m slow

# The CUDA tests, a real recipe and the benchmarks, recorded in $(RECORD). A failure of one does not stop the next.
# With JOBS=4, four stages of the recipe share the GPU.
# In an environment of your own: `make gpu-check READY= BIN=folder/that/holds/mgmo`.
RECORD ?= results/gpu
DEVICE ?= cuda
CHECK = $(or $(RECIPE),multi30k-tuned) --device $(DEVICE) --run-dir runs/gpu-check $(ARGS)
gpu-check: $(READY)
	mkdir -p $(RECORD)
	$(BIN)/pytest --quiet -m gpu tests/training/test_devices.py > $(RECORD)/tests.txt; status=$$?; cat $(RECORD)/tests.txt; \
	$(BIN)/mgmo run $(CHECK) $(if $(JOBS),--jobs $(JOBS)) --record $(RECORD) --overwrite || status=1; \
	$(BIN)/mgmo bench all $(CHECK) --rounds 8 --record $(RECORD)/bench.csv --overwrite || status=1; \
	exit $$status

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/ruff check --isolated --select F821 mgmo_nb
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# After editing a notebook: write mgmo_nb/ again. `make test` fails if this was forgotten.
export: $(READY)
	$(BIN)/nbdev-export

# Run the notebooks and store their outputs. `make outputs ARGS=nbs/02_mgmo.ipynb` does one.
outputs: export
	OMP_NUM_THREADS=1 $(BIN)/nbdev-test --n-workers 2 --save $(ARGS)
	$(BIN)/python -c "from tools.cells import drop_progress; drop_progress('nbs')"
	$(BIN)/nbdev-clean

INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.venv/.nbdev: constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) nbdev
	touch $@

$(READY): pyproject.toml .venv/.nbdev
	$(INSTALL) --editable ".[lab,dev]"
	touch $@
