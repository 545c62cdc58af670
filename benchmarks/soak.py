"""A launch at 1 kHz with loss, duplicates, reordering, garbage and a kill -9 of each node.

Prints each check, and exits with 1 if one is missed.
"""

import argparse
import json
import signal
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import zmq

from rtpf_nodes import recording
from soak_feeder import RATE, THINNING, Ledger
from soak_model import BIAS
from soak_rig import COMMANDS, Watched

KILLS = {"filter": 0.3, "calibrator": 0.45, "recorder": 0.6, "player": 0.75}  # of the duration
BACK = 3.0  # s from a kill to the next estimate
GROWTH = 0.05
SHED = 0.01  # of the readings; with more, the filter is not being soaked at the full rate
WARM_UP = 30.0  # s of each process's life
PATIENCE = 90.0  # s


class Soak:
    def __init__(self, rig: Watched, duration: float, timed: bool) -> None:
        self.rig, self.duration, self.timed = rig, duration, timed
        self.missed = self.audited = self.sent = 0

    def check(self, met: object, text: str, judged: bool = True) -> None:
        print("ok  " if met else "MISS" if judged else "note", text, flush=True)
        self.missed += judged and not met

    def wait(self, condition, what: str, patience: float = PATIENCE) -> None:
        if not self.rig.until(condition, patience):
            raise TimeoutError(f"gave up waiting for {what}")

    def run(self) -> None:
        rig = self.rig
        self.wait(lambda: rig.subscribed and rig.t >= 0 and rig.statuses, "the start", 5 * PATIENCE)
        self.wait(lambda: set(COMMANDS) <= set(rig.statuses), "the nodes")
        rig.feeder.open = True
        for name, share in KILLS.items():
            self.feed_until(share * self.duration)
            self.kill(name)
        self.feed_until(self.duration)
        self.audit()
        self.sent += rig.feeder.ledger.sent
        processes = rig.processes().values()
        rig.launch.send_signal(signal.SIGINT)
        printed = rig.launch.communicate(timeout=PATIENCE)[0]
        clean = rig.launch.returncode == 0 and not any(each.is_running() for each in processes)
        self.check(clean, "the launch has ended with status 0 and left no process")
        self.check_estimates()
        self.check_memory()
        if clean:
            self.check_summary(json.loads(printed))

    def feed_until(self, t: float) -> None:
        t = max(t, self.rig.t + 0.5)
        self.wait(lambda: self.rig.t >= t, f"t = {t:.1f}", self.duration + PATIENCE)

    def audit(self) -> None:
        """Pause the readings, so that the filter's counters can be compared exactly."""
        rig, ledger = self.rig, self.rig.feeder.ledger
        rig.feeder.open = False
        rig.until(
            lambda: all(a == b for a, b in ledger.balance(rig.statuses["filter"]).values()), 30
        )
        status = rig.statuses["filter"]
        print(f"     the filter at t = {rig.t:.1f}: {status['counters']} {status['refused']}")
        for title, (left, right) in ledger.balance(status).items():
            self.check(left == right > 0, f"{title}: {left} and {right}")
        shed = status["counters"].get("shed", 0) / ledger.sent
        cpu = sum(rig.processes()["filter"].cpu_times()[:2])
        text = f"{shed:.2%} were shed, and the filter has used {cpu:.1f} s of CPU time"
        self.check(shed < SHED, text, self.timed)
        self.audited += ledger.sent

    def kill(self, name: str) -> None:
        rig, feeder = self.rig, self.rig.feeder
        if name == "filter":
            self.audit()
            feeder.open = True
            self.feed_until(0)  # so that it dies at work
        life, killed = rig.statuses[name]["started"], time.monotonic()
        rig.processes()[name].kill()
        if name == "filter":  # nobody would receive these readings: this is the announced gap
            feeder.open = rig.subscribed = False
        self.wait(lambda: rig.statuses[name]["started"] != life and rig.subscribed, f"a new {name}")
        if name == "filter":
            self.sent += feeder.ledger.sent
            feeder.ledger, feeder.open = Ledger(), True
        t = rig.t + THINNING / RATE  # no later reading has been made yet
        self.wait(lambda: rig.latest.get("t", -1) > t, "estimates")
        took = time.monotonic() - killed
        text = f"the {name} was killed; it and the estimates were back after {took:.2f} s"
        cpu = sum(rig.processes()[name].cpu_times()[:2])
        self.check(took <= BACK, f"{text} ({cpu:.2f} s of its CPU time)", self.timed)

    def check_estimates(self) -> None:
        rig = self.rig
        self.check(not rig.not_finite, f"{rig.not_finite} messages held a non-finite number")
        self.check(not rig.falls, f"{rig.falls} of {rig.estimates} stamps fell without a reset")
        ratios = np.sqrt(rig.squares / rig.estimates)
        text = f"errors over published deviations have an RMS of {ratios.round(2)}"
        self.check(all(abs(ratios - 1) < 0.25), text, self.timed)  # a deadline decides N

    def check_memory(self) -> None:
        warm_up = min(WARM_UP, self.duration / 5)
        for name, lives in self.rig.memory.items():
            sizes = [[size for age, size in life if age > warm_up] for life in lives.values()]
            if not (sizes := [life for life in sizes if life]):
                self.check(False, f"the {name} never warmed up", self.timed)
                continue
            within = max(max(life) / min(life) for life in sizes) - 1
            means = [np.mean(life) / 2**20 for life in sizes]
            between = max(means) / min(means) - 1
            text = f"{within:.1%} within a life and {between:.1%} between lives"
            text = f"the {name}'s memory is {np.round(means)} MiB, and varies by {text}"
            self.check(max(within, between) <= GROWTH, text, self.timed)

    def check_summary(self, summary: dict) -> None:
        gaps = summary["restarts"]
        listed = sorted(gap["node"] for gap in gaps) == sorted(KILLS)
        spans = ", ".join(f"{gap['node']} {gap['from']} to {gap['to']}" for gap in gaps)
        self.check(listed and all(gap["to"] for gap in gaps), f"announced gaps: {spans}")
        received = summary["nodes"]["filter"]["counters"]["received"]
        text = (
            f"the summary has {received} received, of {self.sent} sent and {self.audited} audited"
        )
        self.check(self.audited <= received <= self.sent, text)
        value, std = (summary["calibration"]["gauge"][key]["bias"] for key in ("value", "std"))
        self.check(
            abs(value - BIAS) < 5 * std < 0.1, f"a bias of {BIAS} is {value:.4f} ± {std:.4f}"
        )
        parts = [Path(name) for name in summary["recordings"]]
        held = [sum(line[1] == "estimate" for line in recording.read(part)) for part in parts]
        text = f"the recording opens with {held[0]} estimates, {held[-1]} of them in its last part"
        self.check(len(parts) == 2 and held[0] > held[-1] > 0, text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duration", type=float, default=600, help="seconds")
    parser.add_argument("--untimed", action="store_true", help="judge no time, memory or error")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="rtpf-soak-") as folder:
        rig = Watched(Path(folder), context := zmq.Context(), options.duration)
        soak = Soak(rig, options.duration, not options.untimed)
        try:
            soak.run()
        except TimeoutError as error:
            soak.check(False, str(error))
        finally:
            rig.launch.terminate()
            rig.launch.wait()
            context.destroy(linger=0)
        if soak.missed:
            print("The launch said:", (Path(folder) / "said.txt").read_text(), sep="\n")
    return int(soak.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
