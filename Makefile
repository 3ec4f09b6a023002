PYTHON ?= python3
BIN := .venv/bin
# The release that the tests use. The package itself accepts others.
TORCH := torch==2.16.0

# httpcore2 crashes on a timeout of over 24 days, which some environments set to mean none.
ifdef HF_HUB_ETAG_TIMEOUT
export HF_HUB_ETAG_TIMEOUT := $(shell echo $$(($(HF_HUB_ETAG_TIMEOUT) < 86400 ? $(HF_HUB_ETAG_TIMEOUT) : 86400)))
endif

.PHONY: demo test gpu

demo: .venv/installed
	$(BIN)/sparring demo --out runs/demo

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

# make gpu DATA=harmless-test.jsonl.gz [PEER=apl_on_trl.py]. It runs in the environment of $(PYTHON), and installs nothing.
gpu:
	$(if $(DATA),,$(error Set DATA to a file of HH-RLHF transcripts))
	$(PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('torch sees no GPU')"
	$(PYTHON) -m pytest tests/cuda
	$(PYTHON) benchmarks/suite.py $(DATA) --gpu $(if $(PEER),--against $(PEER)) $(if $(CASES),--cases $(CASES))

.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
