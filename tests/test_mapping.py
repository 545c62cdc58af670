"""The map from a source's records to messages."""

import math
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rtpf import Gaussian, Input, Model, Motion, Sensor, State
from rtpf_nodes.errors import UsageError
from rtpf_nodes.sources.entries import Entry
from rtpf_nodes.sources.formats import read_records
from rtpf_nodes.sources.mapping import Mapper
from rtpf_nodes.sources.records import Record
from rtpf_nodes.sources.survey import Survey, starting_map
from rtpf_nodes.sources.units import unit
from rtpf_nodes.tally import Tally

FIX = {"latitude": "lat [deg]", "longitude": "lon [deg]"}


def mapper(*tables, origin=None, model=None):
    entries = [Entry({"topic": "meas/a"} | table) for table in tables]
    for entry in entries if model else ():
        entry.fit(model)
    return Mapper(entries, Tally("test"), origin)


def rows(*fields, step=1.0):
    return [Record("row", each, step * i) for i, each in enumerate(fields)]


def mapped(table, records):
    return [fields for _, _, fields in mapper(table).read(records, "the log")]


@pytest.mark.parametrize(
    ("name", "value", "si"),
    [
        ("ft", 1000, 304.8),
        ("kt", 3600, 1852),
        ("km/h", 36, 10),
        ("ft/min", 1000, 5.08),
        ("cm/s", 250, 2.5),
        ("degE7", 9e8, math.pi / 2),
        ("cdeg", 18_000, math.pi),
        ("°/s", 180, math.pi),
        ("mrad/s", 500, 0.5),
        ("rpm", 60, math.tau),
        ("mg", 1000, 9.80665),
        ("ft/s^2", 1, 0.3048),
        ("cm/s²", 100, 1),
        ("m/s/s", 2, 2),
        ("inHg", 29.92126, 101_325),
        ("hPa", 1013.25, 101_325),
        ("cdegC", 1500, 288.15),
        ("°F", 212, 373.15),
        ("degC/s", 1, 1),
        ("mgauss", 500, 5e-5),
        ("µT", 50, 5e-5),
        ("0.1 deg", 1800, math.pi),
    ],
)
def test_units_become_si(name, value, si):
    assert unit(name).scale * value + unit(name).offset == pytest.approx(si, rel=1e-6)


def test_signs_sums_constants_and_unknown_values():
    fields = {
        "down": "-up [ft]",
        "raw": "a - b + up",
        "warmer": {"field": "a", "minus": "b", "unit": "degC", "to": "degF"},
        "celsius": {"field": "a", "unit": "degF", "to": "degC"},
        "stated": "Odd name",
        "line": {"field": "b", "scale": 2, "offset": 1, "missing": [9, 8]},
        "fixed": 3,
    }
    values = {"up": 10, "a": 50, "b": 40, "odd_name (km)": 2}
    unknown = {"up": math.nan, "a": None, "b": 9, "odd_name (km)": None}
    records = [r._replace(units={"odd_name (km)": "km"}) for r in rows(values, unknown)]
    expected = {"down": -3.048, "raw": 20, "warmer": 18, "celsius": 10, "stated": 2000, "line": 81}
    assert mapped({"fields": fields}, records) == [pytest.approx({"t": 0, "fixed": 3} | expected)]


@given(st.lists(st.integers(-200, 30_000), min_size=1), st.integers(0, 65_535))
def test_a_counter_is_unwrapped_even_if_records_are_late(steps, start):
    ticks = [start + sum(steps[1 : i + 1]) for i in range(len(steps))]
    table = {"t": {"field": "n", "unit": "ms", "wraps": 65_536}, "fields": {"x": 1}}
    found = mapped(table, [Record("r", {"n": each % 65_536}) for each in ticks])
    assert [each["t"] for each in found] == pytest.approx([each / 1000 for each in ticks])


@pytest.mark.parametrize(
    ("t", "cells", "expected"),
    [
        ("a", ["2001-09-09T01:46:40Z", "2001-09-09 03:46:40.5+02:00"], [1e9, 1e9 + 0.5]),
        ("a", ["23:59:59.5", "0:00:01"], [86_399.5, 86_401]),
        ("day + a", ["00:00:01", "00:01:00"], [86_401, 86_460]),
        ({"field": "a", "format": "%d.%m.%Y %H"}, ["03.01.1970 01"], [176_400]),
        ({"rate": 4}, [0, 0, 0], [0, 0.25, 0.5]),
    ],
)
def test_time_bases(t, cells, expected):
    records = [Record("r", {"a": cell, "day": "1970-01-02"}) for cell in cells]
    assert [each["t"] for each in mapped({"t": t, "fields": {"x": 1}}, records)] == expected


def test_a_record_has_its_own_time_or_else_that_of_its_arrival():
    both = mapper({"fields": {"x": 1}}, {"t": "arrival", "fields": {"x": 1}})
    assert [fields["t"] for _, fields in both.take(Record("r", {}, 5.0), 7.0)] == [5, 7]
    assert [fields["t"] for _, fields in both.take(Record("r", {}), 7.0)] == [7, 7]


def test_conditions():
    when = {"kind": ["a", "b"], "n": {"min": 2, "not": 7, "bits": 2}}
    given = [("a", 2), ("c", 2), ("b", 7), ("b", 4), ("b", None), ("b", "x"), ("b", 6)]
    found = mapped(
        {"when": when, "fields": {"n": "n"}}, rows(*({"kind": k, "n": n} for k, n in given))
    )
    assert [each["n"] for each in found] == [2, 6]


@given(st.integers(11, 400))
def test_thinning_gives_the_rate_that_is_asked_for_also_after_a_reset(rate):
    records = rows(*[{}] * (10 * rate), step=1 / rate)
    assert len(mapped({"every": 0.1, "fields": {"x": 1}}, records * 2)) == pytest.approx(200, abs=2)


def test_another_records_value_is_the_same_vehicles_and_not_too_old():
    vehicle = {"field": "id", "prefix": "uav"}
    each = mapper({"record": "A", "vehicle": vehicle, "fields": {"x": "x", "y": "-B.y"}})
    assert each.wanted == {"A", "B"}
    records = [Record("B", {"id": n, "y": 100 * n}, 0.0, {"y": "cm"}) for n in (1, 2)]
    records += [Record("A", {"id": 1.0, "x": 5}, t) for t in (0.9, 1.1)]
    records.append(Record("A", {"id": "a/b", "x": 5}, 2.0))
    assert [line[1:] for line in each.read(records, "")] == [
        ("uav1/meas/a", {"t": 0.9, "x": 5, "y": -1}),
        ("uav1/meas/a", {"t": 1.1, "x": 5}),
    ]
    assert each.tally.refused == {"vehicle": 1}


def test_the_origin_is_the_first_true_fix():
    places = [(0, 0), (math.nan, 7), (95, 7), (45, 7), (0, 0), (45.001, 7)]
    each = mapper({"fields": FIX})
    found = [m[1:] for m in each.read(rows(*({"lat": a, "lon": b} for a, b in places)), "")]
    assert found == [
        ("origin", {"t": 3, "latitude": math.radians(45), "longitude": math.radians(7)}),
        ("meas/a", {"t": 3, "north": 0, "east": 0}),
        ("meas/a", pytest.approx({"t": 5, "north": 111.132, "east": 0}, abs=1e-3)),
    ]
    assert each.tally.refused == {"out_of_range": 1}


def test_a_function_has_the_last_word_and_its_failure_costs_one_record():
    def speed(fields, record):
        return {"speed": fields["x"] / record.fields["d"]} if record.t < 2 else None

    each = mapper({"fields": {"x": "x [km]"}, "function": speed})
    found = each.read(rows(*({"x": 1, "d": d} for d in (0, 4, 4))), "")
    assert [line[2] for line in found] == [{"t": 1, "speed": 250}]
    assert "ZeroDivisionError" in each.tally.last_error


@pytest.fixture(scope="module")
def model():
    noise = {"north": Gaussian(0, 1), "east": Gaussian(0, 1)}
    return Model(
        state={"x": State(Gaussian(0, 1))},
        motion=Motion(lambda x, noise, step: {"x": x.x}),
        sensors={"a": Sensor(lambda x, step: {"north": x.x, "east": x.x}, noise, context=["c"])},
        inputs={"u": Input("p", "q")},
    )


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"topic": "meas/b", "fields": {"x": 1}}, "no meas/b; it has meas/a, input/u"),
        ({"topic": "gnss", "fields": {"x": 1}}, "should be meas/<sensor>"),
        ({"fields": {"nord": "x", "c": 1}}, "no 'nord'; it has north, east, c"),
        ({"fields": FIX}, "also needs c"),
        ({"topic": "input/u", "fields": {"p": "x"}}, "also needs q"),
        ({"fields": {"north": "x [knts]"}}, "did you mean knots"),
        ({"fields": {"north": "x [hpa]"}}, "did you mean hPa"),
        ({"fields": {"north": {"field": "x", "units": "m"}}}, "'units' is not one of"),
        ({"fields": {"latitude": "x [deg]"}}, "go together"),
        ({"t": "x [m]", "fields": {"north": "x"}}, "cannot be turned into s"),
    ],
)
def test_a_map_is_checked_against_the_model(model, table, words):
    with pytest.raises(ValueError, match=words):
        mapper(table, model=model)


def test_a_reading_needs_a_channel_and_its_context(model):
    each = mapper({"fields": {"north": "n", "c": "row.c"}, "max_age": 1.5}, model=model)
    cells = [(1, None), (None, 7), (2, None), (3, None)]
    found = each.read(rows(*({"n": n, "c": c} for n, c in cells)), "")
    assert [line[2] for line in found] == [{"t": 2, "north": 2, "c": 7}]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"fields": {"x": "height"}}, "row has no field 'height'; it has lat, lon, z"),
        ({"record": "row", "fields": {"x": "row.height"}}, "no field 'height'"),
        ({"record": "GPS", "fields": {"x": "lat"}}, "its records are row"),
        ({"when": {"lat": 5}, "fields": {"x": "lat"}}, "2 unmet"),
        ({"fields": {"latitude": "lat", "longitude": "lon"}}, r'as in "lat \[deg\]"'),
        ({"fields": {"x": {"field": "z", "scale": 0.3048}}}, "stated unit 'ft'"),
    ],
)
def test_a_map_is_checked_against_the_source(table, words):
    record = Record("row", {"lat": 1, "lon": 2, "z": 3}, 0.0, {"z": "ft"})
    with pytest.raises(UsageError, match=words):
        mapped(table, [record] * 2)


ANY = st.none() | st.floats() | st.integers() | st.text(max_size=4) | st.lists(st.none())
ANY |= st.sampled_from([10**400, "12:00:00", "0001-01-01", 45.0, b"x", True])


@given(st.lists(st.dictionaries(st.sampled_from(["t", "lat", "lon", "x", "id"]), ANY)))
def test_whatever_comes_is_counted_or_gives_finite_numbers(given):
    each = mapper(
        {"t": {"field": "t", "wraps": 256}, "every": 1, "fields": FIX},
        {"vehicle": {"field": "id"}, "when": {"x": {"bits": 1}}, "fields": {"x": "x - r.lat"}},
    )
    for fields in given:
        for _, message in each.take(Record("r", fields), 1.0):
            assert all(type(x) is float and math.isfinite(x) for x in message.values())
    assert each.tally.counts["records"] == len(given)


NAMES = st.text(st.characters(codec="utf-8") | st.sampled_from(' -+[]."\\'), min_size=1)


@given(NAMES, NAMES, st.sampled_from(["ft", "furlong", None]))
def test_the_starting_map_can_be_pasted_whatever_the_names(kind, name, stated):
    record = Record(kind, {f"x{name}": 10}, 2.0, {f"x{name}": stated} if stated else {})
    (survey := Survey()).take(record)
    (table,) = tomllib.loads(starting_map(survey.records()))["map"]
    (fields,) = mapped(table, [record])
    assert list(fields.values()) == pytest.approx([2, 3.048 if stated == "ft" else 10])


@pytest.mark.parametrize("written", ["alt[ft]", "alt(ft)", "Alt (ft)"])
def test_a_unit_counts_however_it_is_bracketed(written):
    (fields,) = mapped({"fields": {"y": written}}, rows({"alt": 1000.0}))
    assert fields["y"] == pytest.approx(304.8)


def test_a_map_may_not_contradict_a_headers_unit(tmp_path):
    (log := tmp_path / "log.csv").write_text("time,alt (ft),x (counts)\n1000,10,5\n2000,10,5\n")

    def first(height):
        table = {"t": "time [ms]", "fields": {"height": height, "x": "x [mm]"}}
        return mapped(table, read_records(log, Tally("test")))[0]

    for wrong in ("alt [m]", "alt(m)", "alt [kt]", {"field": "alt (ft)", "unit": "m"}):
        with pytest.raises(UsageError, match=r"in (m|kt), and the source has it in ft"):
            first(wrong)
    for right in ("alt", "alt [feet]", "alt(feet)", "alt [12 in]"):
        assert first(right) == pytest.approx({"t": 1, "height": 3.048, "x": 0.005})
    assert first("alt [1]")["height"] == 10
    assert first({"field": "alt", "unit": "ft", "scale": 2})["height"] == pytest.approx(6.096)
