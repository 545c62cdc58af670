import json

import numpy as np
import pytest

from rtpf_launch.calibrate import calibrate
from rtpf_nodes.errors import UsageError

REFERENCE = np.linspace(0, 10, 40)
READING = 2 * REFERENCE - 1 + np.random.default_rng(1).normal(0, 0.01, 40)
TABLE = "Raw\x1b[2J;True\n" + "".join(f"{y};{x}\n" for x, y in zip(REFERENCE, READING, strict=True))
OWN = """
from rtpf.instruments import Function

def line(c, p):
    return p.gain * c.reference + p.zero

sensor = Function(line, {"gain": 1, "zero": 0})
"""


@pytest.fixture
def summary(capsys):
    def summary(path, kind, *changes, columns=(), output=None):
        calibrate(path, kind, changes, columns, None, output, True)
        return json.loads(capsys.readouterr().out)

    return summary


def test_the_report_and_the_saved_file(bench):
    table = bench.write("table.csv", TABLE.replace(".", ",") + "Total;1\n")
    done = bench.run("calibrate", table, "--sensor", "affine", "-o", "out.json")
    assert done.returncode == 0, done.stderr
    assert "\x1b" not in done.stdout
    for words in ("affine: converged", "40 rows", "line 42", "reference = 2 (True)"):
        assert words in done.stdout
    saved = json.loads((bench.folder / "out.json").read_text())
    scale, bias = np.polyfit(REFERENCE, READING, 1)
    assert saved["value"] == pytest.approx({"scale": scale, "bias": bias}, abs=1e-3)
    assert {"format_version", "std", "cov", "names", "unobserved", "advice", "details"} < set(saved)


def test_wrong_input_exits_with_one_line(bench):
    done = bench.run("calibrate", bench.write("table.csv", "a,b\n1,2\n"), "--sensor", "affine")
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert "1 (a), 2 (b); give --column" in done.stderr


@pytest.mark.parametrize("given", [["sensor"], ["line", "parameters={gain=1, zero=0}"]])
def test_a_users_function(tmp_path, summary, given):
    (tmp_path / "own.py").write_text(OWN)
    (table := tmp_path / "table.csv").write_text(TABLE)
    found = summary(table, f"{tmp_path}/own.py:{given[0]}", *given[1:])
    assert found["value"] == pytest.approx({"gain": 2, "zero": -1}, abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        (["afine"], {}, "one of affine"),
        (["affine", "order=2"], {}, "no option 'order'"),
        (["polynomial", "degree=-1"], {}, "^--sensor: the degree"),
        (["absent.py:f"], {}, "no file absent.py"),
        (["affine"], {"columns": ["x=1"]}, "columns are reading, reference"),
        (["affine"], {"columns": ["reading=7"]}, "none of that name or number"),
        (["affine"], {"output": "table.csv"}, "only an earlier calibration"),
        (["affine"], {"output": "absent/out.json"}, "cannot write"),
    ],
)
def test_a_wrong_option_is_named(tmp_path, summary, arguments, options, words):
    (table := tmp_path / "table.csv").write_text(TABLE)
    paths = {key: tmp_path / each for key, each in options.items() if key == "output"}
    with pytest.raises(UsageError, match=words):
        summary(table, *arguments, **options | paths)
    assert table.read_text() == TABLE


def test_real_recordings_need_only_their_kind(data, summary):
    def offsets(found):
        return [found["value"][f"offset_{axis}"] for axis in "xyz"]

    found = summary(data / "magnetometer/mag_out.txt", "magnetometer")
    assert offsets(found) == pytest.approx([-68.1, 82.9, -133.5], abs=0.005 * 172)
    found = summary(data / "accelerometer/annotated_session.csv", "accelerometer")
    assert offsets(found) == pytest.approx([-6.019, -48.288, -28.966], abs=0.005 * 2046)
    for kind in ("accelerometer", "gyroscope", "magnetometer"):
        found = summary(data / "imu/sensor_data.csv.gz", kind)
        assert f"{kind.title()} Z" in found["columns"]["z"]
        assert found["rows"] == 13514


@pytest.mark.parametrize("header", ["Altitude (ft),Pressure", "alt,pressure\nft,Pa"])
def test_an_altitude_in_feet(bench, summary, header):
    rows = "0,101325\n5000,84307.3\n10000,69681.7\n20000,46563.3\n"  # the standard atmosphere
    found = summary(bench.folder / bench.write("table.csv", f"{header}\n{rows}"), "barometer")
    assert found["value"]["scale"] == pytest.approx(1, abs=1e-4)
