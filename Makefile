BIN := .venv/bin
# uv finds the Python of .python-version, downloads it where it is missing, and installs the packages.
UV := $(or $(shell uv --version >/dev/null 2>&1 && command -v uv),.uv/bin/uv)
export UV_SYSTEM_CERTS ?= true
export UV_HTTP_TIMEOUT ?= 300

.PHONY: demo test lint bench install

demo: .venv/installed-models
	$(BIN)/connectome demo

test: install
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: install
	$(BIN)/python -m benchmarks

install: .venv/installed-dev

# The pattern's stem is the extra. A .venv of another Python version is replaced.
.venv/installed-%: pyproject.toml .python-version | $(UV)
	$(BIN)/python --version 2>/dev/null | grep -qF "Python $$(cat .python-version)." || $(UV) venv --clear --seed .venv
	$(UV) pip install --python $(BIN)/python --editable '.[$*]'
	touch $@

# Outside this directory, since pyenv's python3 fails where .python-version names a version that it lacks.
.uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet uv
