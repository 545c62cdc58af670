import contextlib
import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rtpf.instruments import KINDS
from rtpf_nodes.errors import UsageError
from rtpf_nodes.tables.columns import find_columns
from rtpf_nodes.tables.table import Table

VALUES = np.array([[1.5, -20.25, 1300], [-0.125, 4, 7e-5], [33, 0.5, -2], [8.75, -1, 6.5]] * 2)
ROWS = [",".join(f"{value:g}" for value in row) for row in VALUES]
CLEAN = "\n".join(ROWS) + "\n"


def each_row(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


SPELLINGS = {
    "clean": lambda text: text,
    "no last newline": str.strip,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "pipes": lambda text: text.replace(",", " | "),
    "runs of spaces": each_row(lambda line: "  " + line.replace(",", "   ") + " "),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": lambda text: text.replace(",", " ").replace(".", ","),
    "quoted decimal commas": each_row(
        lambda s: '"' + s.replace(",", '"|"').replace(".", ",").replace("|", ",") + '"'
    ),
    "trailing separators": each_row(lambda line: line + ",,"),
    "comments": lambda text: "# bench 3, 20 C\n" + text.replace("\n", "\n// paused\n", 2),
    "titles": lambda text: "Calibration run\nRate,100\n\n" + text,
    "padded titles": lambda text: "Calibration run,,\nRate,100,\n,,\n" + text,
    "footer": lambda text: text + "\nTotal,1,2\nExported on 2 May\n",
    "cut off": lambda text: text + "1.5,-2",
    "empty rows": lambda text: text.replace("\n", "\n\n,,\n"),
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "capitals": str.upper,
    "minus signs": lambda text: text.replace(",-", ",\u2212"),
    "thousands": lambda text: text.replace("1300", '"1,300.0"'),
}


def read(folder, text, kind="magnetometer", chosen=None, decimal=None):
    (path := folder / "table.csv").write_bytes(text.encode())
    table, instrument = Table(path, decimal), KINDS[kind]()
    return table, find_columns(table, instrument.columns, instrument.hints, chosen or {})


def axes(folder, text, **options):
    table, found = read(folder, text, **options)
    return np.column_stack([table.numbers(found[axis]) for axis in "xyz"])


@pytest.mark.parametrize("header", ["", "x,y,z\n", "x,y,z\nuT,uT,uT\n"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_numbers(tmp_path, header, spelling):
    assert axes(tmp_path, SPELLINGS[spelling](header + CLEAN)).tolist() == VALUES.tolist()


@pytest.mark.parametrize("cut", ["", "1.5,-2"])
def test_the_zeros_that_a_logger_leaves_at_a_power_cut_are_no_data(tmp_path, cut):
    table, _ = read(tmp_path, 100 * CLEAN + cut + 200_000 * "\0")
    assert (table.numbers(2).tolist(), table.footer) == (100 * VALUES[:, 2].tolist(), [801])


def test_gzip_and_joined_files(tmp_path):
    (path := tmp_path / "table.csv.GZ").write_bytes(gzip.compress(2 * f"x,y,z\n{CLEAN}".encode()))
    assert Table(path).numbers(2).tolist() == 2 * VALUES[:, 2].tolist()
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UsageError, match="cannot read"):
        Table(path)


@pytest.mark.parametrize("header", ["# z y x", "z (uT) y (uT) x (uT)", "Mag Z  Mag Y  Mag X"])
def test_a_header_between_spaces_or_in_a_comment_counts(tmp_path, header):
    text = f"{header}\n{CLEAN.replace(',', ' ')}"
    assert axes(tmp_path, text).tolist() == VALUES[:, ::-1].tolist()


def test_missing_cells_are_holes_in_their_own_column(tmp_path):
    found = axes(tmp_path, "x,y,z\n,2,3\n1,N/A,3\n1,2\n" + CLEAN)
    assert np.isnan(found[:3]).tolist() == np.eye(3, dtype=bool).tolist()
    assert found[3:].tolist() == VALUES.tolist()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"x,y,z\n{CLEAN}1,2O,3\n{CLEAN}", r"line 10, column 2 \(y\): '2O' is not a number"),
        (f"x,y,z\n1_0,2,3\n{CLEAN}", "line 2.*'1_0'"),
        (f"1,oops,3\n{CLEAN}", "line 1.*'oops'"),
        (f"#DIV/0!,2,3\n{CLEAN}", "line 1.*DIV"),
        (f"{CLEAN}1,inf,3\n", "line 9.*not finite"),
        (f"{CLEAN}1,2,3,4\n{CLEAN}", "line 9.*4 cells, not 3"),
        (f"{CLEAN}1,2\n{CLEAN}".replace(",", " "), "line 9.*2 cells, not 3"),
        (f'{CLEAN}1,"2,3\n{CLEAN}', "line 9.*quotes"),
        ("x;y;z\n1,5;2;3\n2,5;2;3\n1.5;2;3\n", "line 4.*'1.5'.*one mark"),
        ("x;y;z\n1,234;2;3\n987;2;3\n", "line 2.*'1,234'.*--decimal"),
        ("x;y;z\n1.234;2;3\n987;2;3\n", "line 2.*'1.234'.*--decimal"),
        ("x,y,z\n" + "1,5,2,5,3,5\n" * 3, "line 1 has 3 names.*6 cells"),
        ("x,x,y,z\n1,2,3,4\n", r"'x' among 1 \(x\), 2 \(x\); give --column x="),
        ("gx,gy,gz\n" + CLEAN, "'x' among"),
        ("1,2,3,4,5,6\n" * 5, "no header, and 6 columns.*--column x=NUMBER"),
        ("x,y,z\n", "no rows"),
        ("x\0,\0y\0", "not UTF-8"),
    ],
)
def test_what_is_doubtful_is_named(tmp_path, text, words):
    with pytest.raises(UsageError, match=words):
        axes(tmp_path, text)


@pytest.mark.parametrize(("decimal", "value"), [(",", 1.234), (".", 1234)])
def test_the_decimal_mark_can_be_given(tmp_path, decimal, value):
    assert axes(tmp_path, "1,234;2;3\n987;2;3\n", decimal=decimal)[0, 0] == value


@pytest.mark.parametrize(
    "form", ["{s}_{a}", "{s[0]}{a}", "{S}{A}", "{S} {A} (g)", "imu.{s}.{a}", "{a}{s}", "{A}_{s}"]
)
def test_a_sensor_is_found_among_others(tmp_path, form):
    sensors = ("gyro", "acc", "mag")
    names = [form.format(s=s, a=a, S=s.title(), A=a.upper()) for s in sensors for a in "xyz"]
    text = ",".join(["", "Time (s)", *names]) + "\n" + ",".join("1" * 11)
    for kind, first in (("gyroscope", 2), ("accelerometer", 5), ("magnetometer", 8)):
        found = read(tmp_path, text, kind)[1]
        assert [found[axis] for axis in "xyz"] == [first, first + 1, first + 2]
        assert found.get("t", 1) == 1


@pytest.mark.parametrize(
    "header",
    ["n,true,raw", "time,Ref (kPa),Measured (V)", "i,true_value,volts", "t,ref_temp,sensor_temp"],
)
def test_reading_and_reference_are_told_apart(tmp_path, header):
    found = read(tmp_path, f"{header}\n{CLEAN}", "affine")[1]
    assert (found["reference"], found["reading"]) == (1, 2)


def test_columns_by_position_and_by_choice(tmp_path):
    timed = "".join(f"{k / 10},{row}\n" for k, row in enumerate(ROWS))
    assert axes(tmp_path, timed).tolist() == VALUES.tolist()
    chosen = {"x": "3", "y": "Volts", "z": "1"}
    assert (
        axes(tmp_path, "p,volts (V),r\n" + CLEAN, chosen=chosen).tolist()
        == VALUES[:, ::-1].tolist()
    )
    with pytest.raises(UsageError, match="3 columns of numbers"):  # a sweep is no clock
        read(tmp_path, "".join(f"{k},{2 * k},{20 + k % 3}\n" for k in range(9)), "affine")


@pytest.mark.parametrize(
    "text",
    [
        "TimeMS,x\n0,1\n1500,1",
        "t,x\nus,g\n0,1\n1.5e6,1",
        "t,x\n2026-01-31 23:59:59Z,1\n2026-02-01T00:00:00.5Z,1",
    ],
)
def test_times_are_in_seconds(tmp_path, text):
    (path := tmp_path / "table.csv").write_text(text)
    assert Table(path).seconds(0).tolist() == [0, 1.5]


PIECES = [
    "1",
    "2,5",
    "3.25",
    "1,234",
    "x",
    "y",
    "z",
    "t",
    "g",
    "#",
    '"',
    "-",
    "e",
    "\n",
    "\n",
    *",;\t| ",
]


@given(st.lists(st.sampled_from(PIECES), max_size=60).map("".join))
def test_any_text_is_read_or_refused(tmp_path_factory, text):
    with contextlib.suppress(UsageError):
        assert not np.isinf(axes(tmp_path_factory.getbasetemp(), text)).any()
