"""One of JSBSim's aircraft, trimmed and flown by a small autopilot."""

import difflib
import math
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from rtpf_nodes.errors import UsageError, extra, shortened
from rtpf_nodes.sources.units import unit

FOOT, _KNOT = unit("ft").scale, unit("kt").scale
_LONGEST_STEP = 1 / 120  # s; what JSBSim's aircraft are made for
_ROLL_RATE = math.radians(15)  # a second
_SLOWEST = 0.85  # of the first airspeed; below it, height is given up rather than stall
_SENSED = (
    *("attitude/phi-rad", "attitude/theta-rad", "velocities/p-rad_sec", "velocities/q-rad_sec"),
    *("position/h-sl-ft", "velocities/h-dot-fps", "velocities/vc-fps"),
)


class Aircraft:
    """`name` is one that comes with JSBSim, or an XML file. Angles are in degrees, the rest SI.

    `start` is latitude, longitude, height, calibrated airspeed and heading. `advance` flies for
    `period`.
    """

    def __init__(
        self, name: str, start: Sequence[float], wind: Sequence[float], period: float
    ) -> None:
        self._jsbsim = jsbsim = extra("jsbsim", "jsbsim")
        self._name, self._said = shortened(name), _silence(jsbsim)
        self._model = jsbsim.FGFDMExec(None)
        self._properties = self._model.get_property_manager()
        self._steps = math.ceil(period / _LONGEST_STEP - 1e-9)
        self._step = period / self._steps
        self._model.set_dt(self._step)
        try:
            self._load(_definition(name, Path(jsbsim.get_default_root_dir())))
            self._trim(*start)
        except jsbsim.TrimFailureError:
            raise UsageError(
                f"JSBSim cannot trim {self._name} for level flight at {start[3]:g} m/s and "
                f"{start[2]:g} m; try another start.speed or start.height"
            ) from None
        except (jsbsim.BaseError, RuntimeError) as error:
            raise self._unfit(error) from None
        self._blow(wind)
        self._sensors = [self.reader(each) for each in _SENSED]
        self._bank, self._pitch, *_, self._speed = (read() for read in self._sensors)
        self._aileron = self._model["fcs/aileron-cmd-norm"]
        self._throttle = self._model["fcs/throttle-cmd-norm"]
        engines = range(self._model.get_propulsion().get_num_engines())
        controls = ["aileron-cmd-norm", "elevator-cmd-norm"]
        controls += [f"throttle-cmd-norm[{engine}]" for engine in engines]
        self._controls = [self._properties.get_node(f"fcs/{c}").set_double_value for c in controls]

    def names(self) -> list[str]:
        return [line.split()[0] for line in self._model.get_property_catalog()]

    def reader(self, name: str, others: Sequence[str] = ()) -> Callable[[], float]:
        """`others` are further names to suggest. JSBSim reads an unknown property as 0."""
        known = self.names()
        if name.replace("[0]", "") not in known:
            close = difflib.get_close_matches(name, [*known, *others], n=1)
            hint = f" (did you mean {close[0]}?)" if close else ""
            raise UsageError(f"JSBSim's {self._name} has no property {shortened(name)!r}{hint}")
        read: Callable[[], float] = self._properties.get_node(name).get_double_value
        return read

    def advance(self, bank: float, height: float) -> None:
        bank, most = math.radians(bank), _ROLL_RATE * self._step
        for _ in range(self._steps):
            roll, pitch, p, q, feet, climb, speed = (read() for read in self._sensors)
            self._bank += _within(bank - self._bank, most)
            rise = _within(0.002 * (height / FOOT - feet) - 0.004 * climb, 0.15)
            rise = min(rise, speed / self._speed - _SLOWEST)
            aileron, elevator, *throttles = self._controls
            aileron(_within(self._aileron + 2 * (self._bank - roll) - 0.5 * p, 1))
            elevator(_within(q - 3 * (self._pitch + rise - pitch), 1))
            for throttle in throttles:
                throttle(min(max(self._throttle + 4 * (1 - speed / self._speed), 0.0), 1.0))
            try:
                self._model.run()
            except (self._jsbsim.BaseError, RuntimeError) as error:
                raise self._unfit(error) from None

    def _load(self, file: Path) -> None:
        """JSBSim opens the ports and files that a definition names, so it gets a copy without."""
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, file.stem, file.name)
            try:
                for each in file.parent.rglob("*.xml"):
                    target = copy.parent / each.relative_to(file.parent)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(each, target)
                without_connections(file).write(copy)
            except (OSError, ElementTree.ParseError) as error:
                raise self._unfit(error) from None
            self._model.set_aircraft_path(folder)
            if not self._model.load_model(file.stem):
                raise self._unfit("".join(self._said))

    def _trim(self, *start: float) -> None:
        model = self._model
        names = ("lat-geod-deg", "long-gc-deg", "h-sl-ft", "vc-kts", "psi-true-deg")
        for name, value, size in zip(names, start, (1, 1, FOOT, _KNOT, 1), strict=True):
            model[f"ic/{name}"] = value / size
        model["gear/gear-cmd-norm"] = 0
        model.run_ic()
        model["propulsion/set-running"] = -1
        # A piston engine loses power unless it is leaned as the air thins.
        mixture = min(1.0, 1.05 * model["atmosphere/delta"])
        for engine in range(model.get_propulsion().get_num_engines()):
            model[f"fcs/mixture-cmd-norm[{engine}]"] = mixture
            model[f"fcs/throttle-cmd-norm[{engine}]"] = 0.7
        model["simulation/do_simple_trim"] = 1

    def _blow(self, wind: Sequence[float]) -> None:
        """The trim is for still air, so the aircraft is set moving with the wind."""
        model, axes = self._model, ("north", "east", "down")
        speeds = [
            model[f"velocities/v-{a}-fps"] + w / FOOT for a, w in zip(axes, wind, strict=True)
        ]
        for angle in ("phi", "theta"):
            model[f"ic/{angle}-rad"] = model[f"attitude/{angle}-rad"]
        for axis, speed in zip(axes, speeds, strict=True):
            model[f"ic/v{axis[0]}-fps"] = speed
        model.run_ic()
        for axis, speed in zip(axes, wind, strict=True):
            model[f"atmosphere/wind-{axis}-fps"] = speed / FOOT
        model.suspend_integration()
        model.run()
        model.run()  # the aerodynamics take some of their inputs from the pass before
        model.resume_integration()

    def _unfit(self, why: object) -> UsageError:
        return UsageError(
            f"JSBSim cannot fly {self._name}: {shortened(' '.join(str(why).split()))}"
        )


def without_connections(file: Path) -> Any:
    """An aircraft's XML tree, less the sockets and files that it would open."""
    tree = ElementTree.parse(file)
    root = tree.getroot()
    root[:] = [child for child in root if child.tag not in ("input", "output")]
    return tree


def _definition(name: str, root: Path) -> Path:
    if name.endswith(".xml"):
        return Path(name)
    files = {f.stem: f for f in root.glob("aircraft/*/*.xml") if f.stem == f.parent.name}
    if name not in files:
        close = difflib.get_close_matches(name, files, n=4) or sorted(files)
        raise UsageError(f"JSBSim has no aircraft {shortened(name)!r}; it has {', '.join(close)}")
    return files[name]


def _silence(jsbsim: Any) -> list[str]:
    """Returns the list in which JSBSim's last error is kept."""
    said: list[str] = []

    class Logger(jsbsim.FGLogger):  # type: ignore[misc]
        serious = False

        def set_level(self, level: int) -> None:
            self.serious = level in (jsbsim.LogLevel.ERROR, jsbsim.LogLevel.FATAL)
            if self.serious:
                said.clear()

        def message(self, message: str) -> None:
            if self.serious:
                said.append(message)

    jsbsim.set_logger(Logger())
    return said


def _within(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)
