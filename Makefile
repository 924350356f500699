PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs bench gpu

demo: .venv/.core
	$(BIN)/lanewise demo

test: .venv/.dev
	$(BIN)/pytest -n auto --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

bench: .venv/.core
	$(BIN)/lanewise bench

# On a machine with an NVIDIA GPU, CUDA's compute-sanitizer, and torch in .venv.
gpu: export LANEWISE_TEST_DEVICES = cuda
gpu: .venv/.dev
	LANEWISE_TEST_THOROUGH=1 $(BIN)/pytest -n 4 -k "cuda or side_stream"
	for tool in memcheck racecheck synccheck; do \
	    compute-sanitizer --tool $$tool --error-exitcode 1 $(BIN)/python -m pytest -q \
	        tests/ops/test_gpu_plans.py tests/te/test_threads.py -k "agrees or classic" || exit; \
	done
	$(BIN)/lanewise bench --gpu

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/.docs: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e '.[docs]'
	touch $@ .venv/.core

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e '.[dev]'
	touch $@ .venv/.core
