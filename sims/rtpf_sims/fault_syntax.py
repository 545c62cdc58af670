"""Faults as people write them: `delay radar 0..0.2 20% from 10 to 20`."""

import math
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

_EXAMPLES = {
    "outage": "outage radar from 10 to 20",
    "bias": "bias radar range=50 from 10",
    "delay": "delay radar 0..0.2 20%",
    "loss": "loss all 1%",
    "duplicate": "duplicate uav7/radar 1%",
}
_FEED = re.compile(r"(?:([^/]+)/)??(meas|input)/(.+)", re.DOTALL)
_LONGEST_DELAY = 3600.0  # s


@dataclass(frozen=True)
class Fault:
    """It strikes a `share` of the messages of its `target` with `begin` <= t < `end` (s)."""

    text: str
    kind: str
    target: str
    begin: float = -math.inf
    end: float = math.inf
    share: float = 1.0
    delay: tuple[float, float] | None = None
    biases: Mapping[str, float] = field(default_factory=dict)

    def aims_at(self, topic: str) -> bool:
        if not (feed := _FEED.fullmatch(topic)):
            return False
        vehicle, kind, name = feed.groups("")
        names = (name, f"{kind}/{name}", "all")
        pattern, _, rest = self.target.partition("/")
        return self.target in names or (
            bool(vehicle) and rest in names and fnmatchcase(vehicle, pattern)
        )


def parse(text: str) -> Fault:
    """Raises a ValueError that says what is wrong."""
    kind = ""
    try:
        kind, *words = shlex.split(text) or [""]
        if kind not in _EXAMPLES:
            raise ValueError(f"it must start with one of {', '.join(_EXAMPLES)}")
        if not words:
            raise ValueError("it names no sensor or input")
        return _checked(_with_words(Fault(text, kind, words[0]), words[1:]))
    except ValueError as error:
        example = _EXAMPLES.get(kind, _EXAMPLES["outage"])
        raise ValueError(f"{text!r}: {error}; an example is {example!r}") from None


def _with_words(fault: Fault, words: list[str]) -> Fault:
    given: dict[str, object] = {}
    biases, rest = dict[str, float](), iter(words)
    for word in rest:
        value: object
        if word in ("from", "to"):
            key, value = "begin" if word == "from" else "end", _number(next(rest, ""), word)
        elif word.endswith("%") and fault.kind != "outage":
            key, value = "share", _number(word[:-1], "the share") / 100
        elif "=" in word and fault.kind == "bias":
            channel, _, amount = word.rpartition("=")
            biases[channel] = biases.get(channel, 0.0) + _number(amount, channel)
            continue
        elif fault.kind == "delay":
            least, dots, most = word.partition("..")
            key, value = (
                "delay",
                tuple(_number(x, "delay") for x in (least, most if dots else least)),
            )
        else:
            raise ValueError(f"{word!r} has no meaning here")
        if key in given:
            raise ValueError(f"its {key} is given twice")
        given[key] = value
    if fault.kind == "loss" and "share" not in given:
        raise ValueError("a loss needs a share")
    return replace(fault, biases=biases, **given)  # type: ignore[arg-type]


def _checked(fault: Fault) -> Fault:
    if not fault.begin < fault.end:
        raise ValueError("`to` must come after `from`")
    if not 0 < fault.share <= 1:
        raise ValueError("the share must be above 0% and at most 100%")
    if fault.kind == "bias" and not fault.biases:
        raise ValueError("a bias needs CHANNEL=AMOUNT")
    least, most = fault.delay or (0.0, 0.0)
    if fault.kind == "delay" and not (0 <= least <= most and 0 < most <= _LONGEST_DELAY):
        raise ValueError(f"a delay needs SECONDS or LEAST..MOST, at most {_LONGEST_DELAY:.0f}")
    return fault


def _number(text: str, what: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise ValueError(f"{what} needs a number, not {text!r}")
