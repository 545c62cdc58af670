import re
import signal
import subprocess
import threading

import numpy as np
import pytest
import zmq

import browser
from desk import Desk, exact
from harness import eventually
from rtpf_nodes.transport import ONLOOKER, Publisher

NAME = "<b>x</b>"
MODEL = f"""
import numpy as np
from rtpf import Gaussian, Grid, Model, Motion, Sensor, State

ground = Grid(np.arange(12).reshape(3, 4) ** 2, origin=(-30, 30), spacing=(30, -20))
model = Model(
    {{"a": State(Gaussian(0, 5), unit="<i>$$m$$"), "b": State(Gaussian(0, 5))}},
    Motion(
        lambda x, w, step: {{"a": x.a + w.a * step.dt**0.5, "b": x.b + w.b * step.dt**0.5}},
        {{"a": Gaussian(0, 1), "b": Gaussian(0, 1)}},
    ),
    {{"{NAME}": Sensor(
        lambda x, step: {{"a": x.a + step.p.bias, "b": x.b}},
        {{"a": Gaussian(0, 1), "b": Gaussian(0, 1)}},
        parameters={{"bias": Gaussian(0, 1)}},
    )}},
)
"""
RIG = f"""
model = "model.py:model"
seed = 1
filter = {{ deadline = 0.5 }}
calibrator.sensors = {{ "{NAME}" = "truth" }}
simulator = {{ rates = {{ "{NAME}" = 5 }}, vehicles = ["one", "<u>two"] }}
view.ground = "model.py:ground"
"""
PLOTS = {
    "Track",
    "a (<i>$$m$$)",
    f"{NAME}: innovations, in deviations",
    f"{NAME}.bias ± 2 deviations",
}
NEWEST = """Math.max(...[...Bokeh.documents[0].all_models]
    .filter(each => each.type == 'ColumnDataSource')
    .flatMap(each => [...(each.data['t 4'] ?? [])]))"""


def assert_plain(page):
    assert page.locator("b, i, u").count() == 0
    assert page.get_by_text(NAME).count() > 0


def test_a_users_fleet_is_watched_live_and_then_reported(bench):
    bench.write("model.py", MODEL)
    rig = bench.write("rig.toml", RIG)
    launch = bench.start("launch", rig, "--view", "-o", "run.mcap", stdout=subprocess.PIPE)
    address = next(m[0] for line in launch.stdout if (m := re.search(r"http://127\S+", line)))
    next(line for line in launch.stdout if "vehicles" in line)
    threading.Thread(target=launch.stdout.read, daemon=True).start()
    with browser.chromium() as chromium:
        with browser.opened(chromium, address) as page:
            for vehicle in ("<u>two", "one"):
                page.get_by_label("Vehicle").select_option(label=vehicle)
                for title in PLOTS | {"Particles"}:
                    page.wait_for_function(f"title => {browser.TITLES}.includes(title)", arg=title)
                page.wait_for_function(f"t => {NEWEST} > t + 0.5", arg=page.evaluate(NEWEST))
            assert page.get_by_role("cell", name="calibrator").count() == 1
            page.screenshot(path=bench.folder / "live.png", full_page=True)
            assert_plain(page)
        launch.send_signal(signal.SIGINT)
        assert launch.wait(60) == 0

        summary = bench.summary("report", "run.mcap", "--vehicle", "<u>two")
        assert list(summary["vehicles"]) == ["<u>two", "one"]
        assert 0.3 < summary["figures"][f"nis.{NAME}"] < 3
        with browser.opened(chromium, (bench.folder / "run.html").as_uri()) as page:
            assert set(browser.titles(page)) >= PLOTS
            page.get_by_text("Errors", exact=True).click()
            page.screenshot(path=bench.folder / "report.png", full_page=True)
            assert_plain(page)


def test_a_cloud_is_sent_only_while_its_topic_is_named(bench):
    link = bench.node("filter", "growth", "--particles", 5000)
    heard = []

    def step(t):
        """The topics up to the next heartbeat, by which a cloud that was due has gone."""
        link.ask("meas/sensor", t=t, z=1.0)
        heard.clear()
        while heard.count(b"status/filter") < 3:
            heard.append(link.back.recv_multipart()[0])
        return heard

    assert b"cloud" not in step(0)
    link.back.subscribe("cloud")
    cloud = link.next("cloud")
    assert (cloud["t"], list(cloud["state"])) == (0, ["x"])
    assert 250 <= len(cloud["state"]["x"]) <= 500
    link.back.unsubscribe("cloud")
    link.back.subscribe("~node/seen")
    link.next("status/filter", lambda status: "seen" in status["subscribers"])
    assert b"cloud" not in step(1)


@pytest.mark.parametrize("options", [{}, {"marginalise": ["x"]}])
def test_a_cloud_is_a_fair_sample_and_changes_no_estimate(options):
    watched, alone = Desk(options=options), Desk(options=options)
    readings = [(t / 2, y) for t, y in enumerate([3.0, 1.0, 2.5, 4.0])]
    for t, y in readings:
        for topic, fields in [("input/drive", {"speed": 0}), ("meas/a", {"y": y})]:
            for vehicle in ("one/", "two/"):
                ours, theirs = (
                    desk.give(vehicle + topic, t=t, **fields)[0] for desk in (watched, alone)
                )
                assert (ours["state"], ours["cov"]) == (theirs["state"], theirs["cov"])
                fleet = watched.filtering.fleet
                sample = fleet.sample(fleet.tracks["one"], 500)["x"]
    kalman, error = exact(readings), 4 / np.sqrt(len(sample))
    assert abs(sample.mean() - kalman.mean[0]) < error * kalman.cov[0, 0] ** 0.5
    assert sample.var() == pytest.approx(kalman.cov[0, 0], rel=1.5 * error)


async def test_a_page_that_hangs_holds_back_no_lossless_stream(bench):
    publisher = Publisher(bench.context, bench.endpoints[0], lossless=True)
    page = bench.socket(zmq.SUB)
    page.rcvhwm, page.reconnect_ivl = 1, -1
    page.subscribe("truth")
    page.subscribe(f"~{ONLOOKER}/view")
    page.connect(publisher.endpoint)
    await eventually(lambda: publisher.marks(ONLOOKER))
    for t in range(30_000):  # far more than the queues and the kernel hold
        await eventually(lambda t=t: publisher.send("truth", {"t": t, "padding": bytes(2000)}))
    await eventually(lambda: publisher.refresh() or not publisher.marks(ONLOOKER))
    publisher.close()


def test_a_page_does_not_start_a_player(bench):
    bench.write_log("log", [("truth", {"t": 0, "x": 1}), ("meas/a", {"t": 0, "y": 1})])
    bench.start("play", "log", "--publish", bench.endpoints[0])
    page = bench.socket(zmq.SUB)
    for prefix in ("truth", "status/", f"~{ONLOOKER}/view"):
        page.subscribe(prefix)
    page.connect(bench.endpoints[0])
    assert [page.recv_multipart()[0] for _ in range(6)] == [b"status/player"] * 6
    reader = bench.listen(bench.endpoints[0])
    assert next(t for t, _ in iter(reader.recv_multipart, None) if t[:6] != b"status") == b"truth"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [([], "endpoints"), (["radar"], "--view"), (["tcp://127.0.0.1:port"], "tcp://127.0.0.1:port")],
)
def test_view_says_what_it_lacks(bench, arguments, cause):
    done = bench.run("view", *arguments, "--duration", 0)
    assert done.returncode == 2
    assert cause in done.stderr
