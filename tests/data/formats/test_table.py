"""Text tables as people save them give the clean file's array, or an error that names the cause."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from slca_sim.data.loading import load_data
from slca_sim.errors import ArgumentError, FileContentError, SlcaWarning

X = [[0.5, -1.25, 3], [4, 0.125, 60]]


def load(folder, text, encoding="utf-8", **options):
    path = folder / "table.csv"
    path.write_bytes(text.encode(encoding))
    x, labels = load_data(path, labels=True, **options)
    return x.tolist(), None if labels is None else labels.tolist()


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    x=arrays.arrays(float, st.tuples(st.integers(1, 5), st.integers(2, 5)), elements=st.floats(-1e30, 1e30)),
    delimiter=st.sampled_from([",", ", ", ";", "\t", " ", "   ", "|"]),
    number=st.sampled_from(["{:.17e}", "{:+.17E}", '"{:.17e}"']),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]),
    title=st.sampled_from(["", "# 1, 2, 3", "% by MATLAB", "Responses of Müller cells, day 2"]),
    options=st.sets(st.sampled_from(["comma", "header", "index", "label", "trailing"])),
)
def test_round_trip(tmp_path_factory, x, delimiter, number, newline, encoding, title, options):
    mark = "," if "comma" in options and ("," not in delimiter or '"' in number) else "."
    rows = [[number.format(value).replace(".", mark) for value in row] for row in x]
    names = [f"p{column}" for column in range(x.shape[1])]
    labels = [7 - row for row in range(len(x))] if "label" in options else None
    if labels:
        names.insert(1, "Label")
        rows = [[row[0], str(label), *row[1:]] for row, label in zip(rows, labels, strict=True)]
    if "index" in options:
        names.insert(0, "" if delimiter.strip(" ") else '""')
        rows = [[str(place), *row] for place, row in enumerate(rows)]
    rows = [names, *rows] if options & {"header", "index", "label"} else rows
    lines = [title] + [delimiter.join(row) + delimiter * ("trailing" in options) for row in rows]
    assert load(tmp_path_factory.getbasetemp(), newline.join(lines), encoding) == (x.tolist(), labels)


@pytest.mark.parametrize(
    "text",
    [
        "0.5,-1.25,3\n4,0.125,60",
        "sep=;\na;b;c\n0,5;-1,25;3\n;;\n4;0,125;60\n",
        "0,5 -1,25 3\n4 0,125 60\n",
        "My data,,\n,,\na,b,c\nmV,mV,mV\n0.5,-1.25,3\n4,0.125,60\n",
        "Exported on 3 May\n  .5 \t -1.25   3.\n  4  1.25D-01 +6e1  # the last\n",
        "0.5,\u22121.25,3\n4,0.125,\xa060\n\x1a",
        ",0.5,-1.25,3\n,4,0.125,60\n",
        ",0,1,2\n0,0.5,-1.25,3.0\n1,4.0,0.125,60.0\n",
        ",0,1,2\n17,0.5,-1.25,3.0\n5,4.0,0.125,60.0\n",
        ",400,410,420\n0,0.5,-1.25,3\n1,4,0.125,60\n",
        "0,1,2\n0.5,-1.25,3.0\n4.0,0.125,60.0\n",
        " 0 1 2\n0 0.5 -1.25 3.0\n1 4.0 0.125 60.0\n",
        "     a      b   c\n0  0.5 -1.250   3\n1  4.0  0.125  60\n",
        ",Unnamed: 0,a,b,c\n0,0,0.5,-1.25,3\n1,1,4,0.125,60\n",
        '"V1" "V2" "V3"\n"1" 0.5 -1.25 3\n"2" 4 0.125 60\n',
        ",a,b,c\nfirst,0.5,-1.25,3\nsecond,4,0.125,60\n",
        "a,b,c\n-,mV,mV\n0.5,-1.25,3\n4,0.125,60\n",
        "#,a,b,c\n1,0.5,-1.25,3\n2,4,0.125,60\n",
    ],
)
def test_forms_of_one_table(tmp_path, text):
    assert load(tmp_path, text) == (X, None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3,4\n", ([[3, 4]], None)),
        ("1.5\n2\n", ([[1.5], [2]], None)),
        ("0,1,2,3\n4,5,6,7\n", ([[0, 1, 2, 3], [4, 5, 6, 7]], None)),
        ("1,234,567\n2,100,200\n", ([[1, 234, 567], [2, 100, 200]], None)),
        ("1,234;0,5\n", ([[1.234, 0.5]], None)),
        ("# a b label\n1 2 7.0\n3 4 2.0\n", ([[1, 2], [3, 4]], [7, 2])),
        ("0,1,label\n5,6,7\n", ([[5, 6]], [7])),
        ('label,a\n"cat, big",1\nred_dog,2\n', ([[1], [2]], ["cat, big", "red_dog"])),
        ('label,a,b\n"two\nlines",1,2\nc,3,4\n', ([[1, 2], [3, 4]], ["two\nlines", "c"])),
        ("label,a,b\n-,mV,mV\ncat,1,2\n", ([[1, 2]], ["cat"])),
        ("label,a,b\n,-,-\ncat,1,2\n", ([[1, 2]], ["cat"])),
        ('a,label\n1,"on two\nlines"\n', ([[1]], ["on two\nlines"])),
        ("a;b;label\nmV;--;\n1;2;7\n", ([[1, 2]], [7])),
        ("label,a,b\n01,1,2\n1,3,4\n", ([[1, 2], [3, 4]], ["01", "1"])),
    ],
)
def test_other_tables(tmp_path, text, expected):
    assert load(tmp_path, text) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,234;5,678\n2;3\n", "line 1: 1,234 is ambiguous"),
        ("1.234;5\n2;3\n", "line 1: 1.234 is ambiguous"),
        ("1.5;2\n3;4,5\n", "one decimal mark"),
        ("1.234,5;2\n", "thousands separators"),
        ("1 234\t5 678\n", "thousands separators"),
        ("0,05\n1,5\n", "may separate columns or mark decimals"),
        ("a,b\n0,5,1,5\n2,5,3,5\n", "2 names, but the rows have 4"),
        ("0,1,2,3\n9,8,7,6\n", "pandas' column numbers"),
        ("1,2,3\n4,,6\n", "line 2, column 2: '' is a missing"),
        (",2,3\n4,5,6\n", "line 1, column 1"),
        ("NA,NA,NA\n4,5,6\n", "line 1, column 1: 'NA' is a missing"),
        ("1,2,3\n#N/A,5,6\n", "line 2, column 1"),
        ("1,2,3\n4,1e999,6\n", "non-finite"),
        ("1,2,3\n4,5_0,6\n", "'5_0' is not a number"),
        ("1,2o,3\n4,5,6\n", "line 1, column 2: '2o' is not a number"),
        ("0,1,x\n4,5,6\n", "line 1, column 3"),
        ("cat,1\n", "line 1, column 1: .* --label-column"),
        ("1,2\n3,4,5\n6,7,8\n", "line 1 has 2 values"),
        ("1,2,3\n4,5,6\n7,8", "line 3 has 2 values"),
        ("a,b\n1,2\na,b\n3,4\n", "line 3, column 1"),
        ("label,a,label\n1,2,3\n", "2 label columns"),
        ("label,a,b\ncat,1,2\ndog,3,4\nTotal,4,6\n", "line 4 .Total. seems to sum up"),
        ("label,a,b\ncat,,\ndog,3,4\n", "line 2 has 1 values"),
        ('a,b\n1,2\n3,"4', "line 3 opens a quotation mark"),
        ("a,b,label\n1", "3 names, but the rows have 1"),
        ("1,2\n3", "line 2 has 1 values"),
        ("1\t2\nabout 3\t4\n", "'about 3' is not a number"),
        ("label,a,b\ncat,-,-\ndog,3,4\n", "line 2, column 2: '-' is a missing"),
        ("a,b\n1,nan\n2,nan\n", "line 2, column 2: 'nan' is a missing"),
        ("a,b\n1,low\n2,3\n", "line 2, column 2: 'low' is not a number"),
        ("0,1,2,3,file\n5,6,7,8,a.png\n", "pandas' column numbers"),
        ("a,b,c\n", "no rows of numbers"),
        ("\n\n", "no rows of numbers"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, text, cause):
    with pytest.raises(FileContentError, match=cause):
        load(tmp_path, text)


def test_very_wide_rows(tmp_path):
    assert load(tmp_path, ";" * 20_000 + "1;2") == ([[1, 2]], None)
    text = "label" + ",a" * 40_000 + '\n"big cat"' + ",0.25" * 40_000
    assert load(tmp_path, text) == ([[0.25] * 40_000], ["big cat"])


def test_a_short_first_row_that_could_be_column_numbers_is_data_with_a_warning(tmp_path):
    with pytest.warns(SlcaWarning, match="read as data"):
        assert load(tmp_path, "0,1\n1,0\n") == ([[0, 1], [1, 0]], None)


@pytest.mark.parametrize(
    "text",
    [
        "a,b,c,notes\n0.5,-1.25,3,fine\n4,0.125,60,moved a bit\n",
        "a,b,c,notes\n0.5,-1.25,3,\n4,0.125,60,odd\n",
        "a,b,c,notes\n0.5,-1.25,3,odd\n4,0.125,60,\n",
        "a,b,c,notes\n0.5,-1.25,3,\n4,0.125,60,\n",
        "a,b,c,notes\nmV,mV,-,-\n0.5,-1.25,3,none\n4,0.125,60,odd\n",
        'a;file;b;c\n0,5;1.png;-1,25;3\n4;"b; 2.png";0,125;60\n',
        "a.png 0.5 -1.25 3\nb.png 4 0.125 60\n",
        "0,1,2,file\n0.5,-1.25,3.0,a.png\n4.0,0.125,60.0,b.png\n",
    ],
)
def test_a_column_of_text_is_left_out_with_a_warning(tmp_path, text):
    with pytest.warns(SlcaWarning, match="left out the column ('notes'|'file'|at position 0).* --columns"):
        assert load(tmp_path, text) == (X, None)


@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b,notes\n,,lost\n1,2,fine\n", "line 2, column 1: '' is a missing"),
        ("notes,a,b\nlost,,\nfine,1,2\n", "line 2 has 1 values"),
        ("a,b,notes\n1,25,fine\n3,45,fine\n1,2", "line 4 has 2 values"),
        ("a,b,notes\n1,2,x\n3,4,y\n4,6,Total\n", "line 4 .Total. seems to sum up"),
        ("my first file 1 2\nb.png 3 4\nc.png 5 6\n", "line 1 may be a title or a row"),
    ],
)
def test_a_column_of_text_hides_no_faulty_row(tmp_path, text, cause):
    with pytest.raises(FileContentError, match=cause):
        load(tmp_path, text)


TRIALS = "id,Class,a,b,notes\n#,-,mV,mV,-\n10,cat,1,2,\n11,dog,3,4,12\n"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"columns": ["b", "A"]}, ([[2, 1], [4, 3]], None)),
        ({"columns": "a"}, ([[1], [3]], None)),
        ({"columns": range(2, 4), "label_column": "class"}, ([[1, 2], [3, 4]], ["cat", "dog"])),
        ({"columns": ["0", "2:-1"], "label_column": 1}, ([[10, 1, 2], [11, 3, 4]], ["cat", "dog"])),
        ({"columns": np.array([0, -2]), "label_column": "0"}, ([[2], [4]], [10, 11])),
    ],
)
def test_options_choose_the_columns(tmp_path, options, expected):
    assert load(tmp_path, TRIALS, **options) == expected


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("cat,1,2\ndog,3,4\n", {"label_column": 0}, ([[1, 2], [3, 4]], ["cat", "dog"])),
        ("400,410,kind\n1,2,7\n", {"label_column": "kind"}, ([[1, 2]], [7])),
        ("label,a,kind\n7,1,cat\n", {"label_column": "kind"}, ([[1]], ["cat"])),
        ("a,b\nmV,mV\n1,2\n", {"columns": ["b"]}, ([[2]], None)),
        ("# a b\n1 2\n", {"columns": ["b"]}, ([[2]], None)),
    ],
)
def test_options_find_the_names(tmp_path, text, options, expected):
    assert load(tmp_path, text, **options) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["c"]}, "^columns has 'c', but .* are id, Class, a, b, notes"),
        ({"columns": [5]}, "^columns has 5, but .* from 0 to 4"),
        ({"columns": ["a", 2]}, "each once"),
        ({"columns": []}, "must choose some"),
        ({"columns": [1.5]}, "^columns takes a column by"),
        ({"label_column": True}, "^label_column takes a column by"),
        ({"label_column": "kind"}, "^label_column has 'kind'"),
    ],
)
def test_a_bad_choice_of_columns(tmp_path, options, message):
    with pytest.raises(ArgumentError, match=message):
        load(tmp_path, TRIALS, **options)


@pytest.mark.parametrize("position", [0, 784])
def test_digits_with_a_label_that_has_no_name(tmp_path, position):
    images, labels = load_data("digits", labels=True)
    pixels = (images[:20].reshape(20, -1) * 255).round()
    path = tmp_path / "mnist.csv"
    np.savetxt(path, np.insert(pixels, position, labels[:20], axis=1), "%d", ",")
    with pytest.warns(SlcaWarning, match=f"784 columns and one more .* --label-column {position} "):
        assert load_data(path).shape == (20, 785)
    assert load_data(path, columns=":").shape == (20, 785)
    x, read_labels = load_data(path, labels=True, label_column=position)
    np.testing.assert_array_equal(x, pixels)
    np.testing.assert_array_equal(read_labels, labels[:20])


def test_names_that_are_numbers_are_not_taken_for_a_labelled_row(tmp_path):
    with pytest.raises(FileContentError, match="line 1 seems to name the columns; .* --label-column kind"):
        load(tmp_path, "400,410,kind\n1,2,7\n3,4,2\n", label_column=-1)


def test_labels_that_differ_only_in_case_or_spaces(tmp_path):
    with pytest.warns(SlcaWarning, match=r"'Seven' and 'seven' differ only .* 1 more"):
        labels = load(tmp_path, "label,a\nseven,1\nSeven,2\nt shirt,3\ntshirt,4\n")[1]
    assert labels == ["seven", "Seven", "t shirt", "tshirt"]
