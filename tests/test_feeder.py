import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from threading import Thread

import msgpack
import numpy as np
import pytest

from harness import PATIENCE
from rtpf_nodes.errors import UsageError
from rtpf_nodes.feeder import Feeder

RIG = """
model = "model.py:model"
filter = {{ subscribe = ["{}"], rule = {{ fixed = 500 }} }}
calibrator.sensors.baro = "truth"
"""


def test_a_launch_takes_a_whole_stream_and_outlasts_a_script_that_fails(bench):
    bench.run("init")
    bench.write("rig.toml", RIG.format(endpoint := bench.endpoints[0]))
    launch = bench.start("launch", ".", "--json", stdout=subprocess.PIPE)
    with pytest.raises(ZeroDivisionError), Feeder(endpoint):
        raise ZeroDivisionError
    rng = np.random.default_rng(1)
    with Feeder(endpoint) as feeder:
        for t in np.arange(1500) / 20:  # more than the queues hold
            feeder.send("truth", t=t, height=15 * t, climb=np.int64(15))
            feeder.send("meas/baro", t=t, altitude=np.float32(rng.normal(15 * t - 4, 2)))
    summary = json.loads(launch.communicate(timeout=PATIENCE)[0])
    assert (launch.returncode, summary["estimates"], summary["lost_messages"]) == (0, 1500, 0)
    assert summary["nodes"]["calibrator"]["counters"]["used"] == 1500
    assert summary["calibration"]["baro"]["value"]["bias"] == pytest.approx(-4, abs=0.5)
    assert summary["rmse"]["height"] < 2


def test_mistakes_are_raised_in_the_script(bench):
    endpoint = bench.endpoints[0]
    listener, feeder = bench.listen(endpoint), Feeder(endpoint, live=True)
    with pytest.raises(RuntimeError, match="inside `with"):
        feeder.send("meas/baro", t=0)
    with feeder, ThreadPoolExecutor() as pool:
        with pytest.raises(UsageError, match="in use"), Feeder(endpoint):
            pass
        with pytest.raises(ValueError, match="'baro' is not meas/<sensor>"):
            feeder.send("baro", t=0)
        with pytest.raises(ValueError, match="'t' must be a number"):
            feeder.send("meas/baro", t="0")
        with pytest.raises(TypeError, match="serialize"):
            feeder.send("meas/baro", t=0, altitude=object())
        pool.submit(feeder.send, "meas/baro", t=np.int32(2), altitude=None).result()
    while (frames := listener.recv_multipart())[0] != b"meas/baro":
        assert msgpack.unpackb(frames[1])["lossless"] is False
    assert msgpack.unpackb(frames[1]) == {"t": 2, "altitude": None, "seq": 0}


def test_it_waits_out_a_hold_and_knows_a_filter_by_any_name(bench):
    endpoint, node = bench.endpoints[0], bench.listen(bench.endpoints[1])
    node.unsubscribe("")
    for prefix in ("status/", "uav1/", "~node/east", "~done/east", "~hold/supervisor"):
        node.subscribe(prefix)
    node.connect(endpoint)

    def feed():
        with Feeder(endpoint) as feeder:
            feeder.send("uav1/meas/baro", t=0)

    (thread := Thread(target=feed, daemon=True)).start()
    statuses = 0
    while (topic := node.recv_multipart()[0]) == b"status/feeder":
        if (statuses := statuses + 1) == 5:
            node.unsubscribe("~hold/supervisor")
        assert statuses < 2 * PATIENCE
    thread.join()
    assert (topic, statuses >= 5) == (b"uav1/meas/baro", True)
