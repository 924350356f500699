PYTHON ?= python3
BIN := .venv/bin
WINDOWS := $(CURDIR)/build/windows
WINDOWS_TESTS ?= tests/api tests/ops tests/frontends/numpy tests/kernel tests/layers \
    tests/codegen/test_operations.py tests/runtime/test_linker.py
# These run mypy, measure memory with Unix's getrusage, or rely on glibc's accurate complex log.
NOT_ON_WINDOWS := --ignore tests/api/test_hints.py \
    --deselect tests/api/test_dispatch.py::test_scratch_does_not_grow_with_the_data \
    --deselect tests/api/test_ordering.py::test_top_k_needs_little_memory \
    --deselect 'tests/frontends/numpy/test_complexes.py::test_log[cpu-complex128]'

.PHONY: demo test lint docs bench gpu windows

# The shell reads MODEL from the environment, so its path may hold spaces and quotes.
demo: .venv/.core
	@$(BIN)/lanewise demo $(if $(MODEL),-- "$$MODEL")

# Many tests start a new Python, which would otherwise parse lanewise again where bytecode is not kept.
test: .venv/.dev
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -n auto --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.docs
	$(BIN)/zensical build --clean --strict

bench: .venv/.core
	$(BIN)/lanewise bench

# On a machine with an NVIDIA GPU, CUDA's compute-sanitizer, torch and the `dev` packages.
# It installs and downloads nothing, and uses .venv only if that exists.
gpu: GPU_PYTHON = $(firstword $(wildcard $(BIN)/python) $(PYTHON))
gpu: export PYTHONPATH := $(CURDIR)/src:$(PYTHONPATH)
gpu: export LANEWISE_TEST_DEVICES = cuda
gpu:
	LANEWISE_TEST_THOROUGH=1 $(GPU_PYTHON) -m pytest -n 4 -k "cuda or side_stream"
	for tool in memcheck racecheck synccheck; do \
	    compute-sanitizer --tool $$tool --error-exitcode 1 $(GPU_PYTHON) -m pytest -q \
	        tests/ops/test_gpu_plans.py tests/te/test_threads.py tests/api/models/test_devices.py \
	        -k "agrees or classic or test_devices" || exit; \
	done
	$(GPU_PYTHON) -m lanewise bench --gpu

# On x86-64 Linux with Wine and micromamba. Wine calls the root folder Z:.
windows: export WINEPREFIX = $(WINDOWS)/wine
windows: export WINEPATH = Z:$(WINDOWS)/python/Library/bin
windows: export WINEDEBUG = -all
# Wine must not offer to install .NET or a browser, and must use Microsoft's C runtime.
windows: export WINEDLLOVERRIDES = mscoree=;mshtml=;ucrtbase=n,b
# Under Wine, Python cannot start if its output is a file, so the output goes through a pipe.
# Wine can abort with a status of 0, so pytest's report is the proof that the run finished.
windows: SHELL = bash
windows: $(WINDOWS)/.packages
	rm -f $(WINDOWS)/report.xml
	set -o pipefail; PYTHONPATH="Z:$(CURDIR)/src;Z:$(WINDOWS)/packages" \
	    LANEWISE_TEST_DEVICES=cpu LANEWISE_TEST_ALL= wine $(WINDOWS)/python/python.exe -m pytest -q \
	    -o cache_dir=build/windows/pytest --junitxml build/windows/report.xml \
	    $(NOT_ON_WINDOWS) $(WINDOWS_TESTS) </dev/null 2>&1 | cat
	test -f $(WINDOWS)/report.xml

# Python 3.12's platform module calls a function that Wine 8 lacks.
$(WINDOWS)/python/python.exe:
	micromamba create --yes --quiet --platform win-64 -c conda-forge -p $(@D) python=3.11

# pip reads environment markers for this system, so it would leave out pytest's colorama.
$(WINDOWS)/.packages: pyproject.toml | $(BIN)/pip $(WINDOWS)/python/python.exe
	rm -rf $(WINDOWS)/packages
	$(BIN)/pip install --quiet --platform win_amd64 --python-version 3.11 --only-binary :all: \
	    --no-compile --target $(WINDOWS)/packages . colorama hypothesis pytest scipy
	touch $@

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
