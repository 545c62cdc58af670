import csv
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from rtpf_launch import view
from rtpf_nodes import results as module
from rtpf_nodes.results import Results
from rtpf_nodes.sheet import open_table


def estimate(t, x, **more):
    usual = {"n": 10, "ess": 5.0, "stop": "quality", "health": 0, "resets": 0}
    return {"t": t, "state": {"x": x}, "std": {"x": 1.0}} | usual | more


def shown(results):
    console = Console(file=io.StringIO(), width=200)
    console.print(*view.report(results, {"x": "m"}))
    return console.file.getvalue()


@pytest.mark.parametrize("lead", [-20, 0, 1, 500])
def test_t2_each_stamp_is_scored_by_its_last_estimate_in_its_own_run(lead):
    """The truth is `lead` messages ahead. Some of either are lost, and one stamp is wild."""
    rng, timed, errors = np.random.default_rng(1), [], []
    for step in range(300):
        run, t = divmod(step, 100)
        true, error, (has_truth, has_estimate) = 1000.0 * run, rng.normal(), rng.random(2) < 0.8
        if has_truth:
            timed.append((step - lead, "truth", {"t": t, "x": true}))
        if has_estimate:
            timed.append((step, "estimate", estimate(t, true + 50, resets=run)))
            timed.append((step, "estimate", estimate(t, true + error, resets=run, late=True)))
        errors += [error] * int(has_truth and has_estimate)
    timed.append((40.5 - lead, "truth", {"t": 1e9, "x": 0}))
    results = Results(["x"], [])
    for _, topic, fields in sorted(timed, key=lambda each: each[0]):
        results.take(topic, fields)
    summary = results.summary()
    assert summary["rmse"]["x"] == pytest.approx(np.sqrt(np.mean(np.square(errors))))
    assert summary["resets"] == 2
    assert "vehicles" not in summary


def test_n7_a_fleet_that_joins_later_widens_the_table_and_its_names_stay_text(tmp_path):
    names = ["", "uav1", "uav10", "=1+1", "\x1b[2J[red]", ""]
    with open_table(tmp_path / "out.csv") as table:
        results = Results(["x"], [], table)
        for t, name in enumerate(names):
            results.take(f"{name}/truth".lstrip("/"), {"t": t, "x": 0})
            results.take(f"{name}/estimate".lstrip("/"), estimate(t, t, health=t % 3))
    rows = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert rows[0] == ["t", "x", "x_std", "n", "ess", "stop", "vehicle"]
    assert [row[6] for row in rows[1:]] == ["", "uav1", "uav10", "'=1+1", r"\x1b[2J[red]", ""]
    summary = results.summary()
    assert [summary["vehicles"][name]["rmse"]["x"] for name in names[1:5]] == [1, 2, 3, 4]
    assert (summary["estimates"], summary["rmse"]["x"]) == (6, pytest.approx((55 / 6) ** 0.5))
    assert r"\x1b[2J[red]" in shown(results)


def test_forgotten_vehicles_stay_in_the_totals(monkeypatch):
    monkeypatch.setattr(module, "_MOST_VEHICLES", 5)
    results = Results(["x"], [])
    for k in range(20):
        results.take(f"v{k}/estimate", estimate(0, 3.0 * (k < 5)))
        results.take(f"v{k}/truth", {"t": 0, "x": 0})
    summary = results.summary()
    assert (len(summary["vehicles"]), summary["estimates"], summary["rmse"]) == (5, 20, {"x": 1.5})


ODD = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner) | st.dictionaries(st.just("x") | st.binary(), inner),
    max_leaves=4,
)
KEYS = [*estimate(0, 0), "x", "value", "version", "status", "unobserved", "advice", "rejected"]


@given(st.dictionaries(st.sampled_from(KEYS), ODD, max_size=3))
def test_odd_fields_leave_results_that_print(odd):
    results = Results(["x"], ["x"])
    results.take("estimate", estimate(0, 0))
    for topic in ("estimate", "truth", "calibration/s", "a/estimate", "a/calibration/s", "?"):
        results.take(topic, estimate(1, 0) | {"x": 0} | odd)
    assert json.loads(json.dumps(results.summary(), allow_nan=False))["estimates"] >= 1
    assert "health" in shown(results)
