"""`airdata` through GNSS outages on the X-8 flight of priseborough/InertialNav.

The tables become a log, and `rtpf run` withholds GNSS for 20 s in every 40, once for each phase.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import scipy.io

from environments import recorded
from link import RTPF
from rtpf.instruments import Magnetometer
from rtpf_nodes.geodesy import LocalFrame

AIRBORNE, OUTAGE = (260.0, 580.0), 20.0  # s
DELAY = 0.35  # s, by which this receiver's velocity trails the attitude
INSIDE = 5.991  # the squared radius, in deviations, of a 95% region in the plane


def messages(data: Path, start: float = 0.0, every: int = 1) -> list[dict]:
    """The flight from `start` (s), with one in `every` attitudes."""
    mat = scipy.io.loadmat(data / "x8-flight/TestLog2.mat")

    def table(name):
        labels = [str(np.ravel(each)[0]) for each in mat[f"{name}_label"].ravel()]
        return dict(zip(labels, mat[name].T, strict=True))

    gps, att, air, mag = map(table, ("GPS", "ATT", "NTUN", "MAG"))
    place, course = np.radians([gps["Lat"], gps["Lng"]]), np.radians(gps["GCrs"])
    north, east = LocalFrame(*place[:, 0]).local(*place)
    streams = {
        "input/attitude": {"t": att["TimeMS"][::every] / 1e3}
        | {name.lower(): np.radians(att[name][::every]) for name in ("Roll", "Pitch", "Yaw")},
        "meas/pitot": {"t": air["TimeMS"] / 1e3, "airspeed": air["Arspd"]},
        "meas/magnetometer": {"t": mag["TimeMS"] / 1e3}
        | {axis.lower(): mag[f"Mag{axis}"] - mag[f"Ofs{axis}"] for axis in "XYZ"},
        "meas/gnss": {
            "t": gps["T"] / 1e3,
            "north": north,
            "east": east,
            "altitude": gps["Alt"],
            "velocity_north": gps["Spd"] * np.cos(course),
            "velocity_east": gps["Spd"] * np.sin(course),
            "velocity_down": gps["VZ"],
        },
    }
    rows = [
        {"topic": topic, **dict(zip(columns, row, strict=True))}
        for topic, columns in streams.items()
        for row in np.column_stack([*columns.values()]).tolist()
    ]
    return sorted((row for row in rows if row["t"] >= start), key=lambda row: row["t"])


def quickened(data: Path, delay: float, thinner: int = 1) -> list[dict]:
    """From just before the launch, with attitude at 10 Hz, and with fixes in their true order."""
    rows = messages(data, start=AIRBORNE[0] - 10, every=5 * thinner)
    if thinner > 1:  # for the tests: all but GNSS at a lower rate, and nothing after the landing
        for topic in ("meas/pitot", "meas/magnetometer"):
            own = [row for row in rows if row["topic"] == topic]
            rows = [row for row in rows if row["topic"] != topic] + own[::thinner]
        rows = [row for row in rows if row["t"] < AIRBORNE[1]]
    # An attitude goes amid those, at 50 Hz, that it stands for.
    earlier = {"meas/gnss": delay, "input/attitude": (5 * thinner - 1) / 100}
    for row in rows:
        row["t"] -= earlier.get(row["topic"], 0.0)
    return sorted(rows, key=lambda row: row["t"])


def outages(rows: list[dict], phase: float, delay: float, folder: Path) -> tuple[np.ndarray, dict]:
    """For each outage the miss (m), its square in deviations and the 95% radius; the summary."""
    log, table = folder / "x8.jsonl", folder / "x8.csv"
    log.write_text("".join(json.dumps(row) + "\n" for row in rows))
    starts = np.arange(AIRBORNE[0] + OUTAGE + phase, AIRBORNE[1] - OUTAGE, 2 * OUTAGE)
    command = [*RTPF, "run", "airdata", str(log), "-o", str(table)]
    command += ["--json", "--seed", "1", "--set", f"filter.delays.gnss={delay}"]
    command += [f"--inject=outage gnss from {t} to {t + OUTAGE}" for t in starts]
    summary = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    columns = ["t", "north", "east", "north_std", "east_std"]
    found = np.genfromtxt(table, delimiter=",", names=True, usecols=columns)
    results, fixes = [], [row for row in rows if row["topic"] == "meas/gnss"]
    for start in starts:
        fix = [each for each in fixes if each["t"] < start + OUTAGE][-1]
        # The estimate for the moment of that fix, made before any later fix had come.
        at = {name: np.interp(fix["t"] - delay, found["t"], found[name]) for name in columns}
        miss = np.array([fix[name] - at[name] for name in ("north", "east")])
        std = np.array([at["north_std"], at["east_std"]])
        results.append((np.hypot(*miss), np.sum((miss / std) ** 2), np.sqrt(INSIDE * std.prod())))
    return np.array(results), summary


def ellipsoid(data: Path) -> str:
    """The offsets that the `magnetometer` kind finds in the airborne readings."""
    rows = [row for row in messages(data, AIRBORNE[0]) if row["topic"] == "meas/magnetometer"]
    columns = {axis: [row[axis] for row in rows if row["t"] < AIRBORNE[1]] for axis in "xyz"}
    fit, names = Magnetometer().fit(columns), [f"offset_{axis}" for axis in "xyz"]
    return ", ".join(f"{name} {fit.value[name]:.0f} ± {fit.std[name]:.1f}" for name in names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--phases", type=int, default=4)
    parser.add_argument("--quick", action="store_true", help=quickened.__doc__)
    given, parts = parser.parse_args(), []
    data = recorded("x8-flight").parent
    rows, delay = (quickened(data, DELAY), 0) if given.quick else (messages(data), DELAY)
    for phase in np.linspace(0, 2 * OUTAGE, given.phases, endpoint=False):
        with tempfile.TemporaryDirectory() as folder:
            results, summary = outages(rows, phase, delay, Path(folder))
        parts.append(results)
        print(f"phase {phase:g} s: misses {results[:, 0].round()} m", summary["nodes"]["filter"])
        for name, each in summary["calibration"].items():
            values = (f"{k} {v:.4g} ± {each['std'][k]:.2g}" for k, v in each["value"].items())
            print(f"  {name}, {each['status']}:", ", ".join(values), flush=True)
    miss, squared, radius = np.vstack(parts).T
    print(f"{len(miss)} outages: median {np.median(miss):.1f} m, worst {miss.max():.1f} m")
    print(f"{np.mean(squared < INSIDE):.0%} in the 95% region, of radius {np.median(radius):.0f} m")
    print(f"mean square in deviations, for each axis: {squared.mean() / 2:.2f}")
    print("the magnetometer as an ellipsoid:", ellipsoid(data))


if __name__ == "__main__":
    main()
