import numpy as np

from slca_sim.text_tables import table


def test_numbers_go_right_and_text_left():
    rows = [("a", 1, 0.123456), ("long", 200, np.float32("nan")), ("b", None, 123456.0)]
    assert table(rows, ("name", "n", "value"), indent=2).splitlines() == [
        "  name    n    value",
        "  a       1   0.1235",
        "  long  200        -",
        "  b       -  123,456",
    ]


def test_text_is_never_read_as_a_number():
    assert table([("007", "1e5"), ("1.50", "True")]) == "007   1e5\n1.50  True"


def test_formatted_numbers_can_be_aligned():
    assert table([("a", "5%"), ("b", "50%")], align=("left", "right")) == "a   5%\nb  50%"


def test_a_table_may_have_no_rows():
    assert table([]) == ""
    assert table([], ("a", "b"), align=("left", "right")) == "a  b"


def test_the_header_follows_its_column():
    rows = [("euler", 1, 0.123456), ("rk4", 200, float("nan"))]
    assert table(rows, ("method", "n", "error")).splitlines() == [
        "method    n   error",
        "euler     1  0.1235",
        "rk4     200       -",
    ]
