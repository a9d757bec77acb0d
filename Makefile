BIN := .venv/bin
CORE_BIN := .venv-core/bin
# .venv has every extra, so it needs the version in .python-version: h5py has no 3.15 build.
PYTHON_VERSION := $(shell cat .python-version)
CORE_PYTHON_VERSION ?= 3.15
UV := .venv-uv/bin/uv
INSTALL := $(UV) pip install -q -c constraints.txt
# A directory laid out as docs/benchmarks.md describes.
DATA ?= ../shared/data
BENCH := $(BIN)/python -m benchmarks.run --data-directory $(DATA)

# Needed behind a proxy with its own certificate.
export UV_SYSTEM_CERTS ?= true

.PHONY: demo test lint test-all test-core constraints
.PHONY: bench bench-baselines bench-more bench-paper bench-report bench-timings bench-quick bench-generalization

demo: .venv-core/ready
	$(CORE_BIN)/python examples/demo.py

# Side by side, since mypy alone takes minutes on numpy's overloads.
test: .venv/ready .venv-core/ready
	$(MAKE) --jobs 3 --output-sync=target lint test-core test-all

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

test-all: .venv/ready
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

# The core and the mujoco extra alone, on the newest Python.
test-core: .venv-core/ready
	$(INSTALL) --python .venv-core -e ".[mujoco]" --group test
	OMP_NUM_THREADS=1 $(CORE_BIN)/pytest -q tests/test_installation.py tests/test_dependencies.py

constraints: | $(UV)
	$(UV) pip compile -q --upgrade --universal --no-annotate --custom-compile-command "make constraints" \
		--all-extras --group dev --group imitation pyproject.toml -o constraints.txt

bench: .venv/ready
	$(BENCH) locomotion --methods MobILE --seeds 5 --stop-seeds 3
	$(BENCH) locomotion --methods MobILE --seeds 10 --stop-seeds 3 --tasks Hopper-v5

bench-baselines: .venv/ready
	$(BENCH) locomotion --methods "cloning alone" "GAIL on states" "GAIL with actions" "GAIL tuned"
	$(BENCH) locomotion --methods BC --seeds 5
	$(BENCH) ablation

bench-more: .venv/ready
	$(BENCH) classic --stop-seeds 3
	for suite in unseen cs285 harder; do $(BENCH) $$suite || exit; done
	for suite in recordings options; do $(BENCH) $$suite --seeds 1 || exit; done

bench-paper: .venv/ready
	for suite in demonstration_sweep lambda_sweep default_lambda_sweep stochastic bandit optimism regulator; do \
		$(BENCH) $$suite || exit; done
	$(BENCH) optimism --tasks CombinationLock-v0 --seeds 10

bench-report: .venv/ready
	$(BIN)/python -m benchmarks.report

bench-timings: .venv/ready
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.timings.measure

GENERALIZATION := OMP_NUM_THREADS=1 MUJOCO_GL=disable .venv-benchmark/bin/python -m benchmarks.generalization

# Longest first, so that both cores finish together. Each call has its own label, so no run is skipped.
QUICK_TASKS ?= walker2d:40000 hopper:15000 ant button-press push halfcheetah lander car tank tank-delay-2 beam \
	reacher pendulum cartpole acrobot
LABEL ?= $(shell git describe --always --dirty)-$(shell date +%m%d-%H%M%S)
bench-quick: .venv-benchmark/ready
	$(GENERALIZATION).curves --data-directory $(DATA) --output-file runs/quick.csv --label $(LABEL) \
		--point-count 5 --jobs 2 --tasks $(QUICK_TASKS)

bench-generalization: .venv-benchmark/ready
	$(GENERALIZATION).rounds --data-directory $(DATA) --output-directory runs/generalization/rounds
	$(GENERALIZATION).error_rates --rounds-directory runs/generalization/rounds \
		--output-file runs/generalization/assessments.csv
	$(GENERALIZATION).stopping --data-directory $(DATA) --output-file runs/generalization/stopping.csv
	$(GENERALIZATION).safety --output-file runs/generalization/safety.csv

# The last three pin old versions that they don't need. Box2D is built with the venv's swig.
.venv-benchmark/ready: pyproject.toml constraints.txt benchmarks/generalization/requirements.txt | $(UV)
	@$(UV) venv -q --clear --python $(PYTHON_VERSION) .venv-benchmark || $(call missing_python,$(PYTHON_VERSION))
	$(INSTALL) --python .venv-benchmark -e ".[mujoco]" -r benchmarks/generalization/requirements.txt
	PATH="$(CURDIR)/.venv-benchmark/bin:$$PATH" $(INSTALL) --python .venv-benchmark "gymnasium[box2d]"
	$(INSTALL) --python .venv-benchmark --no-deps dm_control metaworld gym-pusht
	touch $@

missing_python = { echo "Python $(1) was not found, and uv could not download it. Install Python $(1), put \
	python$(1) on PATH, and run make again.$(2)" >&2; exit 1; }

.venv/ready: pyproject.toml constraints.txt .python-version | $(UV)
	@$(UV) venv -q --clear --python $(PYTHON_VERSION) .venv || $(call missing_python,$(PYTHON_VERSION))
	$(INSTALL) --python .venv -e . -r pyproject.toml --all-extras --group dev --group imitation
	touch $@

# From /, so that pyenv does not restrict the search to .python-version. uv hard-links the files that
# this venv shares with .venv, such as torch's CUDA libraries.
.venv-core/ready: pyproject.toml constraints.txt | $(UV)
	@cd / && "$(CURDIR)/$(UV)" venv -q --clear --python $(CORE_PYTHON_VERSION) "$(CURDIR)/.venv-core" \
		|| $(call missing_python,$(CORE_PYTHON_VERSION), With 3.14 add CORE_PYTHON_VERSION=3.14 instead.)
	$(INSTALL) --python .venv-core -e .
	touch $@

$(UV):
	@cd / && python3 -m venv "$(CURDIR)/.venv-uv" \
		|| { echo "Install Python 3.15 as python3, with its venv module, and run make again." >&2; exit 1; }
	.venv-uv/bin/pip install -q uv
