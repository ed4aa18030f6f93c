PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
TORCH := torch==2.13.0

.PHONY: demo test reference install torch

demo: $(VENV)/.installed
	$(BIN)/llenvs run configs/demo.yaml --show --out runs/demo-$$(date +%Y%m%d-%H%M%S)

test: $(VENV)/.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

reference: $(VENV)/.installed
	$(BIN)/python docs/generate.py docs/reference

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	@echo "Installing into $(VENV). This takes a few minutes."
	$(MAKE) --no-print-directory torch
	$(PIP) --editable ".[local,dev]"
	touch $@

# On Linux, PyPI's torch brings gigabytes of CUDA libraries, so a machine with no GPU gets the CPU build first.
torch:
	$(PYTHON) -m venv $(VENV)
	if [ "$$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1; then \
		$(PIP) $(TORCH)+cpu 2>/dev/null || $(PIP) $(TORCH) --index-url https://download.pytorch.org/whl/cpu; \
	fi
