# Each target sets up what it needs in $(VENV). Only Python 3.11 or later has to be there already.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
HAS_GPU := from pytest_gpuequiv.hardware.devices import discover; raise SystemExit(not discover().devices)

.PHONY: demo demo-no-gpu test-quick test test-gpu lint docs site picture

# Its second run is meant to fail: it shows a bug that the first run's machine hides. On a GPU, it builds with nvcc.
demo: $(VENV)/.core
	@set -e; if $(BIN)/python -c '$(HAS_GPU)' && command -v nvcc > /dev/null; then \
		$(BIN)/pytest reference_kernels; \
		echo "An ordinary suite with planted bugs, which this GPU finds by standing in for other cards:"; \
		PLANT_ALL=1 $(BIN)/pytest reference_kernels/other_cards/test_plain_*.py --tb=line --show-capture=no \
			--gpuequiv-wrap --gpuequiv-as=a100,rtx4090,b200 --gpuequiv-modes=native,configs || [ $$? = 1 ]; \
	else \
		echo "No GPU or no nvcc here: running the NumPy twins on cpu/native and cpu/baseline, against a recording from an sm90 GPU."; \
		$(BIN)/pytest reference_kernels --gpuequiv-archs=cpu --gpuequiv-golden=fixtures/recordings/sm90; \
		echo "An ordinary suite with a planted bug, which only the host's second target has:"; \
		$(BIN)/pytest examples/host_suite --gpuequiv-wrap --gpuequiv-archs=cpu --gpuequiv-audit || [ $$? = 1 ]; \
	fi

# It is meant to fail: each test has a planted bug that an H100 alone would not show.
demo-no-gpu: $(VENV)/.triton
	PLANT_ALL=1 $(BIN)/pytest reference_kernels/other_cards/test_plain_triton.py --tb=line --show-capture=no --gpuequiv-wrap \
		--gpuequiv-archs=cpu --gpuequiv-as=a100,rtx4090,h100 --gpuequiv-modes=configs || [ $$? = 1 ]

test: $(VENV)/.test
	$(BIN)/pytest -n auto --dist loadfile

test-quick: $(VENV)/.test
	$(BIN)/pytest -n auto --dist loadfile -m "not slow"

test-gpu: $(VENV)/.test
	$(BIN)/pytest tests/gpu

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs:
	$(PYTHON) docs/make_api.py

site: $(VENV)/.site
	$(BIN)/mkdocs build

# The picture in the README, from a real run with planted bugs. It needs Chromium, and no GPU.
picture: $(VENV)/.triton
	PLANT_ALL=1 $(BIN)/pytest reference_kernels/other_cards/test_plain_triton.py -k "too_much or sm_count" --tb=no \
		--gpuequiv-wrap --gpuequiv-archs=cpu --gpuequiv-as=a100,rtx4090,h100 --gpuequiv-modes=native \
		--gpuequiv-html=build/picture.html || [ $$? = 1 ]
	chromium --headless --no-sandbox --disable-background-networking --host-resolver-rules="MAP * ~NOTFOUND" \
		--hide-scrollbars --window-size=1280,1142 --screenshot=docs/report.png build/picture.html

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.triton: $(VENV)/.core
	$(BIN)/pip install --quiet torch==2.13.0 triton
	@touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.site: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
