PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test lint bench figures soak

demo: $(READY)
	$(BIN)/rtpf demo $(ARGS)

test: $(READY)
	$(BIN)/pytest --numprocesses=2 $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The first set needs an idle machine. The second is seeded, and may share one.
TIMED := throughput equal_error quasi rules proposals features scaling deadlines latency strain \
	start_up plaza recursion sources recorder report page
SEEDED := promises false_alarms terrain attitude monitor
GRID = $(RTPF_DATA)/jacksboro/jacksboro_fault_dem.npz
CALIBRATE = $(BIN)/rtpf calibrate $(RTPF_DATA)

bench: $(READY)
	set -ex; for name in $(TIMED); do $(BIN)/python benchmarks/$$name.py; done

figures: $(READY)
	set -ex; for name in $(SEEDED); do $(BIN)/python benchmarks/$$name.py; done
	$(BIN)/python benchmarks/x8.py --phases 1
	$(BIN)/python benchmarks/x8.py --quick
	$(BIN)/rtpf examples
	$(BIN)/rtpf campaign beacons --runs 200 --seed 1
	$(BIN)/rtpf campaign terrain --runs 400 --seed 1 --set options.grid=$(GRID)
	$(CALIBRATE)/magnetometer/mag_out.txt --sensor magnetometer
	$(CALIBRATE)/accelerometer/annotated_session.csv --sensor accelerometer
	$(CALIBRATE)/accelerometer/annotated_session.csv --sensor gyroscope --set rate=204.8

soak: $(READY)
	$(BIN)/python benchmarks/soak.py $(ARGS)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
