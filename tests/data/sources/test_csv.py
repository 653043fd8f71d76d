"""A CSV file as people save it gives the rows of a clean one, or a message that names the cause and the option."""

import bz2
import csv
import gzip
import io
import lzma
import unicodedata
import zipfile
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from distboost import DataError, DMatrix
from distboost.data.dataset import describe
from tests.data.reading import assert_equal, assert_same_rows, decode, read, write

NAN = np.nan
TOWNS = ["Zürich", "São Paulo", "Val d'Or", "Oslo"]
ROWS = [["day", "town", "amount", "paid", "late"]] + [
    [
        f"2024-0{1 + i % 9}-{10 + i % 17}",
        TOWNS[i % 4],
        f"{i * 123.25 - 900}" * (i % 7 != 3),
        "true" if i % 3 else "false",
        "no" if i % 2 else "yes",
    ]
    for i in range(60)
]


def saved(rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def with_column(index, change, rows=ROWS):
    return [rows[0]] + [[change(cell) if i == index else cell for i, cell in enumerate(row)] for row in rows[1:]]


CLEAN = saved()
DECIMAL_COMMAS = with_column(2, lambda cell: cell.replace(".", ","))
GROUPED = with_column(2, lambda cell: cell and f"{float(cell):,}")


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return read(DMatrix(write(tmp_path_factory.mktemp("clean") / "a.csv", CLEAN), "late"))


def test_the_clean_file(clean):
    schema, values, targets = clean
    assert schema.feature_names == ("day", "town", "amount", "paid")
    assert (schema.categories, schema.class_names) == ({1: tuple(sorted(TOWNS))}, ("no", "yes"))
    days = np.array([row[0] for row in ROWS[1:5]], "datetime64[s]").astype(float)
    assert_equal(values[:4], np.c_[days, [3, 1, 2, 0], [-900, -776.75, -653.5, NAN], [0, 1, 1, 0]])
    assert_equal(targets.label[0, :4], [1, 0, 1, 0])


FORMS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": saved(lineterminator="\r\n"),
    "CR": saved(lineterminator="\r"),
    "no last line break": CLEAN.rstrip(),
    "semicolons": saved(delimiter=";"),
    "tabs": saved(delimiter="\t"),
    "bars": saved(delimiter="|"),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "blank lines": "\n\n" + CLEAN.replace("yes\n", "yes\n\n  \n") + "\n",
    "empty rows": CLEAN.replace("yes\n", "yes\n,,,,\n"),
    "spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "spaces before quotes": saved(quoting=csv.QUOTE_ALL).replace(",", ", "),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "saved index": saved([[row - 1 if row else "", *cells] for row, cells in enumerate(ROWS)]),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "no-break spaces": CLEAN.replace(" ", "\u00a0", 3),
    "upper-case booleans": CLEAN.replace("true", "TRUE").replace("false", "False"),
    "signs and exponents": saved(with_column(2, lambda cell: cell and f"{float(cell):+.8E}".replace("-", "\u2212"))),
    "decimal commas": saved(DECIMAL_COMMAS, delimiter=";"),
    "quoted decimal commas": saved(DECIMAL_COMMAS),
    "thousands": saved(GROUPED),
    "negatives in brackets": saved(with_column(2, lambda cell: f"({cell[1:]})" if "-" in cell else cell, GROUPED)),
    "trailing minus": saved(with_column(2, lambda cell: f"{cell[1:]}-" if "-" in cell else cell)),
    **{
        f"numbers as 1{marks[0]}234{marks[1]}5": saved(
            with_column(2, lambda cell, marks=marks: cell.translate(str.maketrans(",.", marks)), GROUPED), delimiter=";"
        )
        for marks in (".,", "\u202f,", "'.")
    },
    **{
        f"dates as {form}": saved(with_column(0, lambda cell, form=form: f"{date.fromisoformat(cell):{form}}"))
        for form in ("%d/%m/%Y", "%-m/%-d/%Y", "%d.%m.%Y %H:%M", "%Y/%m/%d", "%-d %b %Y", "%B %-d, %Y %I:%M:%S %p")
    },
    "title": "Sales report\n\n" + CLEAN,
    "padded title": "Sales;;;;\n;;;;\n" + saved(delimiter=";"),
    "title and decimal commas": "Sales, late\nBy;Ann\n" + saved(DECIMAL_COMMAS, delimiter=";"),
    "separator line": "sep=;\r\n" + saved(delimiter=";"),
    "separator line for another delimiter": "sep=^\n" + saved(delimiter="^"),
    "comments": "# one, two, three, four, five\n#\n" + "# more\n" * 30 + CLEAN,
    "times": saved(with_column(0, lambda cell: f"{cell}T01:00:00+01:00")),
    **{
        f"missing as {word}": saved(with_column(2, lambda c, word=word: c or word))
        for word in ("NA", "?", " n/a", "None")
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms(tmp_path, clean, form, small_chunks):
    assert_same_rows(read(DMatrix(write(tmp_path / "a.csv", FORMS[form]), "late")), clean)


AMBIGUOUS = {
    "two header lines": ("When,,What,,\n" + CLEAN, "--skip-rows", {"skip_rows": 1}),
    "cp1252": (CLEAN.encode("cp1252"), "not UTF-8.*--encoding", {"encoding": "cp1252"}),
    "utf-16": (saved(delimiter="\t").encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
    "dashes": (saved(with_column(2, lambda cell: cell or "-")), "line 5 .*--missing-text", {"missing_text": "-"}),
    "spaces as delimiters": (saved(delimiter=" "), "--delimiter", {"delimiter": " "}),
}


@pytest.mark.parametrize("form", AMBIGUOUS)
def test_ambiguous_forms_name_the_option_that_settles_them(tmp_path, clean, form, small_chunks):
    content, message, options = AMBIGUOUS[form]
    path = write(tmp_path / "a.csv", content)
    with pytest.raises(DataError, match=message):
        read(DMatrix(path, "late"))
    assert_same_rows(read(DMatrix(path, "late", **options)), clean)


@pytest.mark.parametrize(
    "content, options",
    [
        ("a,b,y\n1,2,0\n3,4,1\n", {"skip_rows": 0}),
        ("Report\na,b,y\n1,2,0\n3,4,1\n", {}),
        ("# made by hand\n1,2,0\n3,4,1\n", {}),
        ("# made by hand\n1,2,0\n3,4,1\n", {"header": False}),
        ("# made by hand\n# a,b,y\n1,2,0\n3,4,1\n", {}),
        ("#,b,y\n1,2,0\n3,4,1\n", {}),
        ("sep=;\n1;2;0\n3;4;1\n", {}),
    ],
)
def test_lines_above_a_table_take_no_rows_with_them(tmp_path, content, options):
    assert_equal(read(DMatrix(write(tmp_path / "a.csv", content), **options))[1], [[1, 2, 0], [3, 4, 1]])


@pytest.mark.parametrize("content", ['"a","y"\n"1","u","v"\n"2","w","x"\n', "a y\n1,2,0\n3,4,1\n", "1\n1,2,0\n3,4,1\n"])
def test_a_short_line_above_data_is_not_taken_for_a_title(tmp_path, content):
    with pytest.raises(DataError, match=r"(does not match the 3 columns|one cell fewer).*\(--skip-rows\) 1"):
        read(DMatrix(write(tmp_path / "a.csv", content)))


@pytest.mark.parametrize(
    "content, names",
    [
        ("Report\na;b\n1,5;2,5\n3,5;4,5\n", ["a", "b"]),
        ("Sales, late\nBy;Ann\na|b\nx|2\n", ["a", "b"]),
        ("tags,n\n" + "x;y,1\n" * 40, ["tags", "n"]),
        ("name\nAnn\nLee; Bo\nCy\n", ["name"]),
    ],
)
def test_delimiters_in_cells_and_titles_do_not_mislead(tmp_path, content, names):
    assert DMatrix(write(tmp_path / "a.csv", content)).feature_names == names


def test_data_may_start_with_a_hash(tmp_path):
    assert describe(DMatrix(write(tmp_path / "a.csv", "#fff,1\n#000,2\nred,3\nred,4\n"))).rows == 4


def seconds(*times):
    return np.array(times, "datetime64[s]").astype(float)


@pytest.mark.parametrize(
    "usual, last, delimiter, expected",
    [
        ("02/11/2024", "13/11/2024", ",", seconds("2024-11-02", "2024-11-13")),
        ("02/11/2024", "11/13/2024", ",", seconds("2024-02-11", "2024-11-13")),
        ("2024/11/02", "3 Nov 2024 1:05 PM", ",", seconds("2024-11-02", "2024-11-03T13:05")),
        (None, "31.12.9999", ",", seconds("9999-12-31")),
        ("12", "2,709.4", ",", [12, 2709.4]),
        ("12", "2709,4", "\t", [12, 2709.4]),
        ("2,709", "12.5", ",", [2709, 12.5]),
        ("2,709", "0,125", ";", [2.709, 0.125]),
        ("2.709", "12,5", ";", [2709, 12.5]),
        ("2.709", "1.000.000", ";", [2709, 1e6]),
        ("2.709", "12.5", ";", [2.709, 12.5]),
    ],
)
def test_the_last_cell_of_the_last_file_settles_a_column(tmp_path, usual, last, delimiter, expected, small_chunks):
    for name, cells in {"1.csv": [usual] * 3, "2.csv": [usual] * 220 + [last]}.items():
        pl.DataFrame({"x": cells, "y": 1}).write_csv(tmp_path / name, separator=delimiter)
    schema, values, _ = read(DMatrix(tmp_path, "y"), blocks=5)
    assert_equal(values[:, 0], [expected[0] if usual else NAN] * 223 + [expected[-1]])
    assert_equal(read(DMatrix(tmp_path), schema, labelled=False)[1], values)


@pytest.mark.parametrize(
    "content, message, options, expected",
    [
        ("x\n02/11/2024\n", "line 2 .*--date-format", {"date_format": "%d/%m/%Y"}, seconds("2024-11-02")),
        ("x\n13/11/24\n", "--date-format", {"date_format": "%d/%m/%y"}, seconds("2024-11-13")),
        ('x,z\n"2,709",0.5\n', "line 2 .*'2,709'.*--thousands", {"thousands": ","}, [2709]),
        ("x;z\n2,709;1\n", "--decimal", {"decimal": ","}, [2.709]),
        ("x;z\n2.709;1\n", "'x' .*--decimal", {"decimal": ","}, [2709]),
        ("x;z\n2.709;1\n", "'x' .*--decimal", {"decimal": "."}, [2.709]),
    ],
)
def test_rows_that_do_not_settle_their_form_are_never_guessed(tmp_path, content, message, options, expected):
    path = write(tmp_path / "a.csv", content)
    schema, values, _ = read(DMatrix(path, **options))
    assert_equal(values[:, 0], expected)
    for reference in (None, schema):
        with pytest.raises(DataError, match=message):
            read(DMatrix(path), reference, labelled=False)


@pytest.mark.parametrize(
    "cells", [("13/01/2024", "01/13/2024"), ("30/02/2024", "13/01/2024"), ("1,5", "1.5"), ("1,5", "1,23,4", "2,5")]
)
def test_a_column_that_fits_no_one_form_is_refused(tmp_path, cells):
    with pytest.raises(DataError, match="'x', in line 2"):
        read(DMatrix(write(tmp_path / "a.csv", "x;y\n" + "".join(f"{cell};1\n" for cell in cells * 2)), "y"))


def test_a_day_that_the_month_lacks_is_refused_under_a_given_format(tmp_path):
    path = write(tmp_path / "a.csv", "x,y\n01/03/24,1\n29/02/24,1\n30/02/24,1\n")
    with pytest.raises(DataError, match=r"line 4 .*'30/02/24'"):
        read(DMatrix(path, "y", date_format="%d/%m/%y"))


def test_other_columns_settle_a_comma_and_names_stay_as_written(tmp_path):
    path = write(tmp_path / "a.csv", "a;b;c;d\n1,234;2,5;1,5;1.234\n")
    schema, values, _ = read(DMatrix(path, categorical="c"))
    assert schema.categories == {2: ("1,5",)}
    assert_equal(values, [[1.234, 2.5, 0, 1234]])
    with pytest.raises(DataError, match=r"'a' .*--decimal"):
        read(DMatrix(write(path, "a;b;c\n1.234;2,5;2.5\n")))
    assert_equal(read(DMatrix(write(path, 'a,b\n1.234,"1,2"\n'), drop="b"))[1], [[1.234]])


NOTES = ['say "hi", twice', '5"', 'a",b', '{"k":"v","n":""}', "C:\\", "C:\\temp, or", 'two\n"lines"', '\\"', "plain"]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC])
@pytest.mark.parametrize("dialect", [{}, {"doublequote": False, "escapechar": "\\"}])
@pytest.mark.parametrize("notes", [["plain"] * 300 + NOTES * 9, *([note] * 3 for note in NOTES[:4])], ids=range(5))
def test_doubled_and_escaped_quotes(tmp_path, quoting, dialect, notes, small_chunks):
    frame = pd.DataFrame({"note": notes, "n": range(len(notes))})
    frame.to_csv(tmp_path / "a.csv", index=False, quoting=quoting, **dialect)
    batch = decode(describe(DMatrix(tmp_path, drop="note"), carry=["note"]))
    assert batch.carried["note"].to_pylist() == notes
    assert_equal(batch.values[:, 0], frame["n"])


@pytest.mark.parametrize(
    "rows, notes",
    [('"a \\"b\\" c",1\nC:\\temp,2', ("C:\\temp", 'a "b" c')), ('"C:\\",1\n5" disk,2', ('5" disk', "C:\\"))],
)
def test_other_backslashes_are_text(tmp_path, rows, notes):
    assert describe(DMatrix(write(tmp_path / "a.csv", f"note,y\n{rows}\n"), "y")).schema.categories == {0: notes}


def test_an_escaped_quote_in_the_header(tmp_path):
    assert DMatrix(write(tmp_path / "a.csv", '"the \\"size\\"",y\n1,2\n'), "y").feature_names == ['the "size"']


def test_the_label_may_be_in_another_letter_case(tmp_path, clean):
    assert_same_rows(read(DMatrix(write(tmp_path / "a.csv", CLEAN), "LATE")), clean)


def zipped(data):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", data)
    return content.getvalue()


COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zip": zipped}
COMPRESSORS["zst"] = lambda data: pa.compress(data, "zstd", asbytes=True)


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_files(tmp_path, clean, suffix, small_chunks):
    content = COMPRESSORS[suffix](CLEAN.encode())
    assert_same_rows(read(DMatrix(write(tmp_path / f"a.csv.{suffix}", content), "late")), clean)
    with pytest.raises(DataError, match="Cannot read"):
        read(DMatrix(write(tmp_path / f"a.csv.{suffix}", content[:-20]), "late"))


def test_without_a_header_columns_go_by_position(tmp_path, clean):
    schema, values, _ = read(DMatrix(write(tmp_path / "a.txt", saved(ROWS[1:])), "-1"))
    assert (schema.feature_names, schema.label_names, schema.class_names) == (None, ("4",), ("no", "yes"))
    assert_equal(values, clean[1])
    unlabelled = write(tmp_path / "b.csv", saved([row[:4] for row in ROWS[1:]]))
    for path, reference in [(tmp_path / "a.txt", schema), (unlabelled, schema), (unlabelled, clean[0])]:
        assert_equal(read(DMatrix(path), reference, labelled=False)[1], values)
    assert_equal(read(DMatrix(f"{tmp_path}/a.txt?format=csv&label_column=4"))[1], values)
    with_dropped = describe(DMatrix(tmp_path / "a.txt", 4, drop=1)).schema
    assert_equal(read(DMatrix(tmp_path / "a.txt"), with_dropped)[1], values[:, [0, 2, 3]])


@pytest.mark.parametrize(
    "content, rows",
    [
        ("a,b\n1,2\n", 1),
        ("1,2\n3,4\n", 2),
        ("?,2\n3,4\n", 2),
        ("0,1,2\n0.5,0.5,1\n", 1),
        ("name,2019,total\nx,1,2\nx,3,4\n", 2),
        ("colour,shape\nred,round\nblue,round\n", 2),
        ("red,round\nblue,round\n", 2),
        ("rare,1\nblue,2\nblue,3\n", 3),
        ("x\n1\n2\n", 2),
        ("a,b\n", 0),
    ],
)
def test_whether_the_first_line_is_a_header(tmp_path, content, rows):
    path = write(tmp_path / "a.csv", content)
    assert describe(DMatrix(path)).rows == rows
    assert describe(DMatrix(path, header=True)).rows == content.count("\n") - 1


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_line_breaks_and_quotes_within_cells(tmp_path, newline, small_chunks):
    notes = [f'two{newline}1,"lines",3', '5" disk', "plain", f"{newline}x"]
    written = ['"' + note.replace('"', '""') + '"' if newline in note else note for note in notes]
    lines = ["n,note,y", *(f"{row},{written[row % 4]},{'oops' if row == 999 else 1}" for row in range(1003))]
    path = write(tmp_path / "a.csv", newline.join(lines))
    batch = decode(describe(DMatrix(path, drop="y"), carry=["note"]), blocks=7)
    assert_equal(batch.values[:, 0], np.arange(1003))
    assert batch.carried["note"].to_pylist() == [notes[row % 4] for row in range(1003)]
    line = newline.join(lines).partition("999,")[0].count("\n") + 1
    with pytest.raises(DataError, match=f"'y', in line {line} of"):
        describe(DMatrix(path, "y"))


def test_a_column_shows_its_type_late(tmp_path):
    rows = 250_000  # over a chunk of them
    path = write(tmp_path / "a.csv", "whole,empty,blank,y\n" + "1234567890123,,,0\n" * rows + "1.5,2.5,word,1\n")
    schema, values, _ = read(DMatrix(path, "y"))
    assert schema.categories == {2: ("word",)}
    assert_equal(values[-2:], [[1234567890123, NAN, NAN], [1.5, 2.5, 0]])


@pytest.mark.parametrize("row", [0, 5, 9_000])
@pytest.mark.parametrize("distinct", [2, 10_000])
def test_one_word_among_numbers_is_an_error(tmp_path, row, distinct):
    cells = [f"{index % distinct}.5" for index in range(10_000)]
    cells[row] = "oops"
    path = write(tmp_path / "a.csv", "price,y\n" + "".join(f"{cell},1\n" for cell in cells))
    with pytest.raises(DataError, match=rf"'price', in line {row + 2} of .*a.csv, has 'oops'"):
        read(DMatrix(path, "y"))


@pytest.mark.parametrize(
    "content, message",
    [
        ("x,y\n" + "unknown,1\n" * 20 + "1.5,1\n2.5,1\n", "line 2 .*'unknown'"),
        ("x,y\n$5,1\n$6,1\n", "plain numbers"),
        ("x,y\n5%,1\n6%,1\n", "plain numbers"),
        ("x,y\n1,2\n\n3,4,5\n6,7\n8,9\n", "3 cells in line 4"),
        ('x,y\n"a\n3\nb",2\n\n3\n6,7\n8,9\n', "1 cells in line 6"),
        ("x;y\r\n1;2\r\n3;4;5\r\n6;7\r\n8;9", "3 cells in line 3"),
        ("x,y\n1,2\n3\n6,7\n8,9\n", "1 cells in line 3"),
        ('x,y\n1,a\n2,"b\n3,c\n', "quote opens in the row at line 3"),
        ('x,y\n"a \\"b" c",1\n', "quote is out of place in line 2"),
        ("x,x,y\n1,2,3\n", "named 'x'"),
        ("x,y\n1,2\n\n3,\n4,NA\n", r"label is missing or infinite in line 4 of .*\(2 such"),
        (b"x,y\n" + b"a,1\n" * 500 + b"\xe9,1\n", "not UTF-8 text in line 502"),
        ("x,y\n1,2\nx,y\n3,4\n", "line 3"),
        ("1,2\n3,4\n", "no header.*--header"),
    ],
)
def test_faults_are_located(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read(DMatrix(write(tmp_path / "a.csv", content), "y"))


def test_files_must_agree_about_having_a_header(tmp_path):
    write(tmp_path / "1.csv", "x,y\n1,2\n")
    write(tmp_path / "2.csv", "3,4\n")
    with pytest.raises(DataError, match=r"2.csv seems to have none"):
        describe(DMatrix(tmp_path, "y"))


def test_declared_categories_and_carried_cells_stay_as_written(tmp_path):
    path = write(tmp_path / "a.csv", "zip,size,country\n007,10.0,NA\n7,9,DE\n")
    dataset = describe(DMatrix(path, categorical=["zip", "size"], missing_text=[]), carry=["zip", "size"])
    assert dataset.schema.categories == {0: ("007", "7"), 1: (9, 10), 2: ("DE", "NA")}
    batch = decode(dataset)
    assert_equal(batch.values, [[0, 1, 1], [1, 0, 0]])
    assert batch.carried.to_pydict() == {"zip": ["007", "7"], "size": ["10.0", "9"]}


def test_a_row_of_missing_values_is_scored(tmp_path):
    schema = describe(DMatrix(write(tmp_path / "a.csv", "a,b,y\n1,2,3\n"), "y")).schema
    path = write(tmp_path / "b.csv", "a,b\n,\n1,2\n")
    assert_equal(read(DMatrix(path), schema, labelled=False)[1], [[NAN, NAN], [1, 2]])


def test_a_word_in_a_models_date_column_is_not_called_a_bad_number(tmp_path):
    schema = describe(DMatrix(write(tmp_path / "a.csv", saved()), "late")).schema
    path = write(tmp_path / "b.csv", saved([*ROWS, ["soon", *ROWS[1][1:]]]))
    with pytest.raises(DataError, match="has 'soon' where a date belongs"):
        decode(describe(DMatrix(path, "late"), reference=schema))
