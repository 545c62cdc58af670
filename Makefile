PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test lint bench soak

demo: $(READY)
	$(BIN)/rtpf demo $(ARGS)

test: $(READY)
	$(BIN)/pytest --numprocesses=2 $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python benchmarks/throughput.py
	$(BIN)/python benchmarks/equal_error.py
	$(BIN)/python benchmarks/overheads.py
	$(BIN)/python benchmarks/quasi.py
	$(BIN)/python benchmarks/deadlines.py
	$(BIN)/python benchmarks/latency.py
	$(BIN)/python benchmarks/features.py
	$(BIN)/python benchmarks/stream.py
	$(BIN)/python benchmarks/strain.py
	$(BIN)/python benchmarks/recursion.py

soak: $(READY)
	$(BIN)/python benchmarks/soak.py $(ARGS)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
