import csv
import json
import subprocess
import sys
import threading

import numpy as np
import pytest

from harness import PATIENCE
from linear import one_dimensional, walk
from rtpf import Calibration
from rtpf.bounds import Bounds
from rtpf.pacing import Pacer
from rtpf_launch.rig import load_rig
from rtpf_launch.trials import Trials
from rtpf_sims.campaign import Lost, Scorer, Track, run_seeds, summarise
from rtpf_sims.design import choose_size
from rtpf_sims.simulation import Simulation

MODEL = """
import numpy as np
from rtpf import Gaussian, Model, Motion, Sensor, State, Uniform

def model(scale=0.0, edge=False, fails=np.inf):
    def motion(x, e, step):
        assert step.t < fails
        return {"x": 0.9 * x.x + e.w}

    print("building\\n", end="")  # in one write, as two workers may be at it
    noise = {"y": Uniform(-1, 1) if edge else Gaussian(0, 0.5)}
    parameters = {"k": Gaussian(1, scale)}
    sensor = Sensor(lambda x, step: {"y": step.p.k * x.x}, noise, parameters=parameters)
    moving = Motion(motion, {"w": Gaussian(0, 1)}, period=1)
    return Model({"x": State(Gaussian(0, 1))}, moving, {"s": sensor})
"""
RIG = """
model = "model.py:model"
seed = 1
filter = { deadline = 1e-9 }
simulator = { rates = { s = 1 }, seed = 5, start = { x = 100 }, parameters = { s = { k = 3 } } }
campaign = { duration = 19 }
"""
CALIBRATED = ["--set", "options.scale=0.3", "--set", "calibrator.sensors.s=truth"]
# Reports every address that it listens on, then serves until its input closes.
DASK = """
import asyncio, json, sys
import psutil
from distributed import Scheduler, Worker

async def main():
    local = dict(host="127.0.0.1", port=0, dashboard=False, dashboard_address="127.0.0.1:0")
    node = Worker(sys.argv[1], nthreads=1, **local) if sys.argv[1:] else Scheduler(**local)
    async with node:
        hosts = [c.laddr.ip for c in psutil.Process().net_connections() if c.status == "LISTEN"]
        print(json.dumps([node.address, hosts]), flush=True)
        await asyncio.to_thread(sys.stdin.read)

asyncio.run(main())
"""


@pytest.fixture
def scalar(bench):
    bench.write("model.py", MODEL)
    return bench.write("rig.toml", RIG)


@pytest.fixture
def scheduler(bench):
    def start(*arguments):
        command, pipe = [sys.executable, "-c", DASK, *arguments], subprocess.PIPE
        folder = bench.folder / "dask"
        folder.mkdir(exist_ok=True)
        bench.processes.append(subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe))
        return bench.processes[-1]

    def address(process):
        watchdog = threading.Timer(PATIENCE, process.kill)
        watchdog.start()
        line = process.stdout.readline()
        watchdog.cancel()
        address, hosts = json.loads(line)
        assert hosts == ["127.0.0.1"] * 2  # its own port and its HTTP server's
        return address

    scheduler = address(start())
    for worker in [start(scheduler), start(scheduler)]:
        address(worker)
    return scheduler


def assert_refused(done, cause):
    lines = [line for line in done.stderr.splitlines() if line != "building"]
    assert (done.returncode, done.stdout, len(lines)) == (2, "", 1), done.stderr
    assert cause in lines[0]


def test_a_campaign_finds_the_kalman_error_from_fresh_starts_and_with_no_deadline(bench, scalar):
    lost = 'campaign.lost={states=["x"], distance=0.4537}'  # one deviation of the exact filter
    options = ["--runs", 300, "--particles", 1000, "--set", lost, "-o", "k.csv"]
    summary = bench.summary("campaign", scalar, *options)
    # 6,000 nearly independent errors give a mean square to 1.8%.
    assert summary["rmse"]["x"] ** 2 == pytest.approx(0.2056, rel=0.06)
    assert summary["nees"] == pytest.approx(1, abs=0.08)
    assert summary["lost"] == pytest.approx(0.3173 * 300, abs=24)
    assert summary["mean_n"] == 1000
    steps = list(csv.DictReader((bench.folder / "k.csv").read_text().splitlines()))
    assert list(steps[0]) == ["t", "x_rmse", "nees", "lost", "mean_n"]
    assert [float(step["t"]) for step in steps] == list(range(20))
    assert float(steps[0]["x_rmse"]) ** 2 == pytest.approx(0.2, rel=0.25)


def test_calibration_intervals_cover_freshly_drawn_parameters(bench, scalar):
    options = ["--runs", 200, "--particles", 300]
    fitted = bench.summary("campaign", scalar, *options, *CALIBRATED)["calibration"]["s"]["k"]
    assert fitted["coverage"] == pytest.approx(0.95, abs=0.046)
    assert fitted["rmse"] == pytest.approx(fitted["std"], rel=0.2)
    assert fitted["std"] < 0.1


def test_a_run_has_the_estimates_of_rtpf_run(bench):
    ((truth_seed, seed),) = run_seeds(3, 1)
    options = ["--particles", 500, "--set", "simulator.rates={odometry=2, radio=2}"]
    campaign = bench.summary("campaign", "beacons", "--runs", 1, "--seed", 3, *options)
    simulated = ["--duration", 60, "--seed", truth_seed, *options[2:]]
    bench.run("simulate", "beacons", "-o", "log.jsonl", *simulated)
    run = bench.summary("run", "beacons", "log.jsonl", "--seed", seed, *options)
    assert campaign["final_rmse"] == pytest.approx({k: abs(v) for k, v in run["error"].items()})
    fitted = {name: each["std"] for name, each in campaign["calibration"]["radio"].items()}
    assert fitted == pytest.approx(run["calibration"]["radio"]["std"])


def test_scores_wrap_angles_and_survive_a_collapsed_cloud():
    def score(mean, variance, lost=None):
        scorer = Scorer(walk(angles="y", parameters={"k": 1.0}), lost)
        scorer.estimate({"state": {"x": mean}, "cov": [[variance]], "n": 9, "stop": "max"})
        scorer.truth({"t": 0.0, "x": -3.0})
        scorer.calibration("s", Calibration(1, {"k": 1.0}), {"k": 1.0})
        return summarise(["x"], [scorer.track()])

    error = 2 * np.pi - 6
    assert score(3.0, 0.01)["nees"] == pytest.approx(error**2 / 0.01)
    assert [score(3.0, v)["lost"] for v in (0.01, 0.002, 0.0)] == [0, 1, 1]
    assert [score(3.0, 1.0, Lost([0], d))["lost"] for d in (0.3, 0.25)] == [0, 1]
    assert (score(-3.0, 0.0)["lost"], score(-3.0, 0.0)["calibration"]) == (0, {})


@pytest.mark.parametrize(
    ("options", "bound"), [([], 0.2056), (["--lag", 2], 0.1808), (["--ahead", 1], 1.1665)]
)
def test_a_design_approaches_the_exact_covariance(bench, scalar, options, bound):
    sizes = ["--size", 3, "--size", 300, "--size", 1000]
    summary = bench.summary("design", scalar, "--runs", 150, *sizes, *options)
    few, enough, _ = summary["candidates"]
    assert summary["bound"]["x"] ** 2 == pytest.approx(bound, abs=5e-4)
    assert enough["rmse"]["x"] ** 2 == pytest.approx(bound, rel=0.09)
    assert few["distance"] > 2 * enough["distance"]
    assert (summary["recommended"], summary["still_improving"]) == (300, False)
    pacer = Pacer(lambda: summary["step_time"]["p99"] * 0.999)
    pacer.begin(0.0, summary["deadline"])
    assert pacer.fit(300, 1, drawn=300) == 300


def test_the_choice_ignores_runs_that_all_lose_but_not_those_that_few_particles_lose():
    model = one_dimensional().model
    bounds = Bounds(model, [Simulation(model, {"sensor": 1}, seed=0).trajectory(3)])

    def choose(**ratios):
        def track(ratio):
            error = np.sqrt(ratio * bounds.filtering[:, 0])
            return Track(bounds.t, error, None, None, np.full(4, ratio > 99), None, None, {})

        tracks = {int(n[1:]): [track(ratio) for ratio in each] for n, each in ratios.items()}
        return choose_size(["x"], bounds, tracks)

    choice = choose(
        n1=[1, 101, 1e3], n2=[1.16, 1.16, 1e3], n3=[1.14, 1.14, 1e4], n4=[1.1, 1.1, 1e6]
    )
    assert [each["distance"] for each in choice["candidates"]] == pytest.approx(
        [50, 0.16, 0.14, 0.1]
    )
    assert (choice["recommended"], choice["left_out"]) == (3, 1)
    assert choice["within_noise"]  # the smallest size fails on one run alone
    assert not choose(n1=[2, 2.1], n2=[1.1, 1.2], n3=[1.1, 1.2])["within_noise"]
    assert choose(n1=[2, 2], n2=[1.5, 1.5])["still_improving"]
    assert choose(n1=[100, 100], n2=[200, 200])["still_improving"]


@pytest.mark.parametrize("name", ["growth", "radar", "beacons", "terrain"])
def test_every_ready_made_rig_has_a_design(name):
    trials, seeds = Trials(load_rig(name), 2.0, lag=1), run_seeds(1, 3)
    tracks = dict(zip((50, 200), zip(*trials.tracks((50, 200), seeds), strict=True), strict=True))
    choice = choose_size(trials.model.names, trials.bounds(seeds), tracks, shift=1)
    assert all(0 < each["distance"] < np.inf for each in choice["candidates"])


def test_the_terrain_rig_keeps_a_true_mode_that_quick_thinning_drops():
    """Without its `gradual` rule, this flight is 380 m off after ten seconds."""
    [[track]] = Trials(load_rig("terrain"), 10.0).tracks([None], run_seeds(2, 5)[4:])
    assert np.hypot(*track.error[-1, :2]) < 20


def test_results_do_not_depend_on_the_executor(bench, scalar, scheduler):
    campaign = ["campaign", scalar, "--runs", 9, *CALIBRATED]
    alone = bench.summary(*campaign, "--workers", 1)
    assert alone == bench.summary(*campaign, "--workers", 2)
    assert alone == bench.summary(*campaign, "--scheduler", scheduler)

    bench.write("model.py", MODEL.replace("0.9", "0.5"))  # the cluster must notice
    design = ["design", scalar, "--runs", 9, "--size", 10, "--size", 20]
    local, remote = (bench.run(*design, *more) for more in ([], ["--scheduler", scheduler]))
    assert "design: 100%" in remote.stderr
    assert "Use N = " in local.stdout
    assert local.stdout.partition("Here")[0] == remote.stdout.partition("Here")[0]

    failed = bench.run(*campaign, "--set", "options.fails=5", "--scheduler", scheduler)
    assert_refused(failed, "model.py line 7")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["campaign", "--set", "options.fails=5"], "model.py line 7"),
        (["campaign", "--set", 'campaign.lost={states=["z"], distance=1}'], "'z' is not one of"),
        (["campaign", "--duration", "inf"], "campaign.duration"),
        (["design", "--set", "options.edge=true", "--workers", 1], "no finite Fisher information"),
        (["design", "--scheduler", "nonsense://"], "cannot reach the scheduler"),
        (["design", "--lag", 20], "a run has 20 steps"),
    ],
)
def test_wrong_input_gets_one_line(bench, scalar, arguments, cause):
    assert_refused(bench.run(*arguments, scalar), cause)


def test_a_flight_in_jsbsim_is_no_simulator(bench):
    assert_refused(bench.run("campaign", "airdata"), "cannot use the rig's [source]")
