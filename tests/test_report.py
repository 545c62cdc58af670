import itertools
import json
from pathlib import Path

import numpy as np
import pytest

from linear import Kalman
from rtpf_launch.pages.curves import Curves, Extent, Of
from rtpf_launch.pages.limits import Limit
from rtpf_launch.pages.report import report
from rtpf_launch.pages.run import Run
from rtpf_launch.pages.verdict import judge
from rtpf_nodes.errors import UsageError
from rtpf_nodes.logs import write_log
from rtpf_nodes.recording import Writer
from rtpf_nodes.results import Results

SCENE = {"t": 0, "units": {"x": "m", "v": "m/s"}, "deadline": 0.01}
F, Q = np.array([[1, 0.1], [0, 1]]), np.array([[1 / 3000, 1 / 200], [1 / 200, 0.1]])
H = np.array([[1.0, 0.0]])


def kalman_run(steps, seed, claimed=1.0, vehicle="", known=("x", "v")):
    """A Kalman filter's messages, with `claimed` times its variances, and its NEES and NIS."""
    rng, kalman, messages, nees, nis = (
        np.random.default_rng(seed),
        Kalman([0, 0], np.eye(2)),
        [],
        [],
        [],
    )
    true, rows = rng.normal(size=2), ["xv".index(name) for name in known]
    for step in range(steps):
        true = F @ true + np.linalg.cholesky(Q) @ rng.normal(size=2)
        kalman.predict(F, Q)
        y = true[0] + rng.normal()
        residual, spread = float(y - kalman.mean[0]), float(claimed * (kalman.cov[0, 0] + 1))
        kalman.update(np.array([y]), H, np.eye(1))
        error, cov = (kalman.mean - true)[rows], claimed * kalman.cov
        nees.append(error @ np.linalg.inv(cov[np.ix_(rows, rows)]) @ error / len(rows))
        nis.append(residual**2 / spread)
        estimate = {
            "t": step / 10,
            "state": dict(zip("xv", kalman.mean.tolist(), strict=True)),
            "std": dict(zip("xv", np.sqrt(cov.diagonal()).tolist(), strict=True)),
            "names": ["x", "v"],
            "cov": cov.tolist(),
            "n": 100,
            "ess": 50.0,
            "stop": "quality",
            "health": 0,
            "source": "meas/s",
            "elapsed": 0.02 if step % 50 == 0 else 0.001,
            "overran": step % 50 == 0,
            "sensors": {"s": {"innovation": {"y": residual}, "std": {"y": spread**0.5}}},
        }
        truth = {"t": step / 10} | dict(zip(known, true[rows].tolist(), strict=True))
        messages += [(f"{vehicle}estimate", estimate), (f"{vehicle}truth", truth)]
    return messages, np.mean(nees), np.mean(nis)


def judged(messages, scene=SCENE):
    run = Run(lambda vehicle: Extent(200), 1000)
    for topic, fields in [("scene", scene), *messages]:
        run.take(topic, fields)
    return judge(run), run


@pytest.mark.parametrize("known", ["xv", "v"])
def test_the_figures_are_those_of_every_estimate_although_the_curves_are_thinned(known):
    messages, nees, nis = kalman_run(3000, 1, known=known)
    verdict, run = judged(messages)
    figures, errors = (
        verdict.figures,
        [
            e["state"]["v"] - t["v"]
            for (_, e), (_, t) in zip(messages[::2], messages[1::2], strict=True)
        ],
    )
    assert (figures["nees"], figures["nis"]) == pytest.approx((nees, nis), rel=1e-5)
    assert figures["rmse.v"] == pytest.approx(np.sqrt(np.mean(np.square(errors))))
    assert (figures["estimates"], figures["missed"], figures["step.max"]) == (3000, 0.02, 0.02)
    assert (figures["step.median"], figures["step.p99"]) == pytest.approx((0.001, 0.02), rel=0.011)
    assert len(run.stories[""].steps("t")) <= 200
    assert (verdict.word, verdict.notes) == ("Sound", [])


def test_a_right_filter_is_not_blamed_and_a_wrong_one_is():
    for seed, steps in itertools.product(range(10), (20, 400)):
        assert not any("overconfident" in f for f in judged(kalman_run(steps, seed)[0])[0].faults)
    for seed in range(5):
        assert "overconfident" in judged(kalman_run(400, seed, claimed=0.4)[0])[0].faults[0]
        cautious = judged(kalman_run(400, seed, claimed=4)[0])[0]
        assert not cautious.faults
        assert "cautious" in cautious.notes[0]


@pytest.mark.parametrize(
    ("offset", "finding"), [(2, "consistent"), (2.9, "undecided"), (6, "overconfident")]
)
def test_an_error_that_never_changes_is_one_draw(offset, finding):
    usual = {"n": 1, "ess": 1, "stop": "quality", "health": 0, "std": {"x": 1, "v": 0}}
    messages = []
    for t in range(500):
        messages += [("estimate", usual | {"t": t, "state": {"x": offset, "v": 3}})]
        messages += [("truth", {"t": t, "x": 0, "v": 3})]
    checks = judged(messages)[0].vehicles[""].checks
    assert list(checks) == ["nees", "nees.x"]
    assert checks["nees"].ratio == pytest.approx(offset**2, rel=1e-5)
    assert checks["nees"].finding == finding


def test_a_fleet_is_judged_by_its_worst_and_counters_add_up_over_restarts():
    good, (bad, nees, _) = kalman_run(300, 1, vehicle="a/")[0], kalman_run(300, 2, 0.1, "b/")
    lives = [(1, 5), (1, 7), (2, 3)]
    statuses = [("status/filter", {"started": s, "counters": {"lost": n}}) for s, n in lives]
    odd = [("a/estimate", {"t": 1}), ("truth", {"t": "x"}), ("status/x", {"counters": 1})]
    verdict, run = judged([*good, *bad, *odd, *statuses])
    assert verdict.figures["nees"] == pytest.approx(nees, rel=1e-5)
    assert "of b is" in verdict.faults[0]
    figures = [verdict.figures[name] for name in ("estimates", "lost_messages", "restarts")]
    assert (*figures, run.odd) == (600, 10, 1, 3)


def test_angles_wrap_and_time_may_start_again():
    usual = {"n": 1, "ess": 1, "stop": "quality", "health": 0, "std": {"x": 0.1}}
    messages = []
    for t in [*range(20), *range(20)]:
        messages += [("truth", {"t": t, "x": -np.pi + 0.05})]
        messages += [("estimate", usual | {"t": t, "state": {"x": np.pi - 0.05}})]
    verdict, run = judged(messages, {"units": {"x": "rad"}, "angles": ["x"]})
    assert verdict.figures["rmse.x"] == pytest.approx(0.1)
    assert run.stories[""].steps("t").tolist() == [*range(20), *range(19, 39)]


@pytest.mark.parametrize("lead", [-1.0, 0.0, 1.0])
@pytest.mark.parametrize(("truths", "estimates"), [(100, 7), (7, 100)])
def test_truth_with_stamps_of_its_own_is_interpolated(truths, estimates, lead):
    usual = {"n": 1, "ess": 1, "stop": "quality", "health": 0, "std": {"x": 1}}
    timed = [
        (t - lead, "truth", {"t": t, "x": 30 * t}) for t in np.arange(0, 9, 1 / truths).tolist()
    ]
    for t in np.arange(0.0012, 8, 1 / estimates).tolist():
        timed.append((t, "estimate", usual | {"t": t, "state": {"x": 30 * t + 0.25}}))
    results, messages = Results(["x"], []), [m[1:] for m in sorted(timed, key=lambda m: m[0])]
    for message in messages:
        results.take(*message)
    assert results.summary()["rmse"]["x"] == pytest.approx(0.25)
    assert 45 <= judged(messages)[1].stories[""].errors.rows <= 56


@pytest.mark.parametrize("span", [np.inf, 20.0])
def test_curves_keep_the_extremes_in_bounded_memory(span):
    curves = Curves(1, lambda rows: {"y": rows[0]}, Extent(100, span))
    values = np.random.default_rng(1).normal(size=50_000)
    values[::7], values[49_001] = np.nan, 50
    for index, value in enumerate(values):
        curves.add([index / 100, value])
    kept = values[round(100 * curves("t", Of.LOW)[0]) :]
    assert 50 <= len(curves("t")) <= 100
    assert len(kept) == pytest.approx(min(100 * span, 50_000), rel=0.02)
    assert (curves("y", Of.LOW).min(), curves("y", Of.HIGH).max()) == (np.nanmin(kept), 50)
    assert curves.mean("y") == pytest.approx(np.nanmean(kept))


def test_limits_decide_the_exit_status(bench):
    messages, nees, _ = kalman_run(200, 1, claimed=0.1)
    write_log(bench.folder / "run.mcap", [*messages[:9], ("scene", SCENE), *messages[9:]])
    kept = "--limit", f"nees={nees * 1.01}", "--limit", "missed<=2%", "--limit", "estimates>=200"
    summary = bench.summary("report", "run.mcap", *kept)
    assert (summary["passed"], summary["verdict"]) == (True, "Look into it")
    assert (bench.folder / "run.html").stat().st_size < 3e6
    done = bench.run("report", "run.mcap", "-o", "b.html", *kept, "--limit", "missed=1.9%")
    assert done.returncode == 1
    assert "Broken: missed is 2%, and should be at most 1.9%." in done.stdout
    assert (bench.folder / "b.html").exists()


@pytest.mark.parametrize(
    ("keep", "limit", "cause"),
    [
        ("estimate", "nees=2", "no truth"),
        ("estimate", "nsi=2", "nis"),
        ("estimate", "nis=two", "should be like"),
        ("estimate", "nis=nan", "should be like"),
        ("estimate", "missed=5", "did you mean 5%"),
        ("truth", "nis=2", "holds no estimates"),
    ],
)
def test_a_limit_that_cannot_be_checked_is_an_error(tmp_path, keep, limit, cause):
    write_log(tmp_path / "run.jsonl", [m for m in kalman_run(5, 1)[0] if m[0] == keep])
    with pytest.raises(UsageError, match=cause):
        report(tmp_path / "run.jsonl", tmp_path / "run.html", [Limit.parse(limit)], None, False)


def test_a_stored_recording_has_a_report(tmp_path, capsys):
    assert report(
        Path(__file__).parent / "stored/journal-1.mcap", tmp_path / "a.html", [], None, True
    )
    assert json.loads(capsys.readouterr().out)["figures"]["estimates"] > 0


def test_what_the_truth_or_the_estimates_leave_out_is_said():
    messages = kalman_run(1000, 1)[0]
    early = judged([(k, f) for k, f in messages if k == "estimate" or f["t"] < 5])[0]
    assert early.figures["scored"] == pytest.approx(0.06, abs=0.02)
    assert "without truth" in early.word
    dead = judged([(k, f) for k, f in messages if k == "truth" or f["t"] < 50])[0]
    assert dead.faults == ["The truth goes on for 50 s after the last estimate."]


@pytest.mark.parametrize(("beats", "passed"), [(20, True), (5, False)])
def test_a_run_whose_filter_died_keeps_no_limits(tmp_path, beats, passed):
    with Writer(tmp_path / "run.mcap") as writer:
        for second, message in enumerate(kalman_run(10, 1)[0], 1):
            status = ("status/filter", {"t": 0, "state": "ready"})
            for topic, fields in [message, status][: 1 + (second <= beats)]:
                writer.write(topic, fields, 10**18 + second * 10**9)
    limits = [Limit.parse("nees=100")]
    assert report(tmp_path / "run.mcap", tmp_path / "run.html", limits, None, False) is passed


def test_a_lower_limit_holds_for_every_vehicle_and_a_cut_is_noted(tmp_path, capsys):
    messages = [*kalman_run(300, 1, 1, "a/")[0], *kalman_run(300, 1, 10, "b/")[0]]
    write_log(path := tmp_path / "run.mcap", messages)
    path.write_bytes(path.read_bytes()[:-5000])
    limits = [Limit.parse("nis>=0.5"), Limit.parse("estimates=500")]
    assert not report(path, tmp_path / "run.html", limits, None, True)
    summary = json.loads(capsys.readouterr().out)
    assert summary["broken"] == ["nis"]
    assert "was not closed" in summary["notes"][-1]


@pytest.mark.parametrize(("heavy", "blamed"), [([], ["nis.s.f"]), (["s"], [])])
def test_one_bad_channel_of_six_is_found_unless_the_noise_has_no_variance(heavy, blamed):
    messages, rng = kalman_run(500, 1)[0][::2], np.random.default_rng(2)
    for _, estimate in messages:
        residuals = dict(zip("abcdef", rng.normal(0, [1, 1, 1, 1, 1, 1.6]).tolist(), strict=True))
        estimate["sensors"] = {"s": {"innovation": residuals, "std": dict.fromkeys(residuals, 1)}}
    checks = judged(messages, SCENE | {"heavy_tailed": heavy})[0].vehicles[""].checks
    assert [name for name, each in checks.items() if each.finding != "consistent"] == blamed


def test_a_calibration_alone_has_figures_and_a_verdict():
    fitted = {"t": 1, "value": {"bias": -2.0}, "std": {"bias": 0.5}, "status": "unobservable"}
    verdict = judged([("calibration/s", fitted)])[0]
    assert (verdict.figures["value.s.bias"], verdict.figures["std.s.bias"]) == (-2, 0.5)
    assert verdict.faults == ["The readings do not show all parameters of s."]
