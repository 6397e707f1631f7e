"""Files as people save them read as the clean file does, or are refused with the cause."""

import bz2
import csv
import gzip
import io
import lzma
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ntdeap import NtdeapError
from ntdeap.tables import encode, learn_rules, read_table

CLEAN = "area,city,price\n1234.5,Zürich,10\n-2.25,New York,20\n,Zürich,35\n7,Paris,41\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SAME = {
    "clean": CLEAN,
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1234", "1.234"),
    "thousands spaces": SEMICOLONS.replace("1234", "1\u202f234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": SEMICOLONS.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
    "title": "Homes, by size\n\n" + CLEAN,
    "padded title": "Homes;;\n;;\n" + SEMICOLONS,
    "details": "# Source: survey\nRows:,4,\n" + CLEAN,
    "group names": "Inputs,,Output\n" + CLEAN,
    "empty rows": CLEAN.replace("20\n", "20\n\n,,\n  \n") + ",,\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "capitals": CLEAN.upper(),
    "blank word": CLEAN.replace("\n,Z", "\nn/a,Z"),
    "minus sign": CLEAN.replace("-", "−"),
    "a point for a blank": CLEAN.replace("\n,Z", "\n.,Z"),
    "currency": CLEAN.replace(",10", ",$10.00").replace(",20", ",$20"),
    "gzip": gzip.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "many comments": '# one, two, three\n# a lone " in a note\n' * 800 + CLEAN,
    "comments among the rows": CLEAN.replace("20\n", "20\n# checked, and, right\n#to do\n") + "# end\n",
    "header in a comment": "# made by a program\n# " + CLEAN,
    "units": CLEAN.replace("price\n", "price\nm²,,EUR\n"),
    "two rows of units": CLEAN.replace("price\n", "price\nm²,,EUR\nAvg,,Smp\n"),
    "underlined": CLEAN.replace("price\n", "price\n----,:---:,---\n"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "spaces": 'area city  price\n1234.5 Zürich 10\n  -2.25 "New York"\t20\nNA Zürich 35\n7 Paris 41\n',
    "aligned": "Homes\n\n"
    + "".join("{:>8}  {:10}{:>6}\n".format(*row.split(",")) for row in CLEAN.splitlines()),
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return read


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_table(read, form):
    table = read(SAME[form])
    assert [name.lower() for name in table.names] == ["area", "city", "price"]
    np.testing.assert_array_equal(table.numbers("area"), [1234.5, -2.25, np.nan, 7])
    np.testing.assert_array_equal(table.numbers("price"), [10, 20, 35, 41])
    codes, levels = table.levels("city")
    assert [levels[code].lower() for code in codes] == ["zürich", "new york", "zürich", "paris"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        ("x,y\n\n", "no rows of data"),
        ("1.5,2\n3,4\n", "row 1 holds numbers; add a header"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "row 3 has 3 cells but the header has 2"),
        ("x,y\n1,2,3\n4,5,6\n", "row 2 has 3 cells but the header has 2"),
        ("x,y,z\n1,2,3\n4,5\n6,7,8\n", "row 3 has 2 cells but the header has 3"),
        ("x,y\n" + "1,2\n" * 2000 + "3\n", "row 2002 has 1 cell"),
        ("x,y\n" + "1,2\n" * 2000 + "3,4,5\n", "row 2002 has 3 cells"),
        ('x,y\n1,2\n3,"4\n5,6\n', "a quote is never closed"),
        ("x;y\n1.234;5\n", "'1.234' may have a decimal mark or a thousands mark"),
        ("x,y\n950,1.5\n2.100,2\n", "'2.100' may have a decimal mark or a thousands mark"),
        ("x;y\n" + "950;1\n" * 1500 + "2.125;2\n", "'2.125' may have a decimal mark"),
        ("x;m\n950;09.2021\n2.125;10.2021\n", "'2.125' may have a decimal mark"),
        ('x,note\n1,a\n2,"\n3,b\n4,"\n5,c\n', "row 3: a quote is never closed there"),
        ('x,note,y\n1,"big,2\n3,b,4\n5,12",6\n', "row 2: a quote is never closed there"),
        ("x,y\n1,2\nND,3\n", "'ND' is not a number; if it marks a blank, give --blank ND"),
        ('k,x\na,"1,000.5"\nb,"2,000.5"\nTotal,"3,001.0"\n', "row 4 holds the totals"),
        ("x y z\n1 2 3\n4 5\n6 7 8\n", "row 3 has 2 cells between spaces but the header has 3"),
        ("1.5 2\n3 4\n", "row 1 holds numbers; add a header"),
        (gzip.compress(b"x,y\n1,2\n", mtime=0)[:-5], "damaged or cut short"),
        ("Title\n\nx,y\n1,2\n\nabout 3,4\n5,6\n", "row 6, column 'x': 'about 3' is not a number"),
        ("x,y\n1,2\ninf,3\n", "row 3, column 'x': inf is not a finite number"),
        ("x,y\ntrue,2\n5,3\n", "row 2, column 'x': 'true' is not a number"),
        ("x,x\n1,2\n", "2 columns are named 'x'"),
        ("xs,y\n1,2\n", "unknown column 'x'; did you mean 'xs'"),
        ("x,y\n1,2\n3,4\n2,3\n2,2\n8,11\n", "row 6 holds the totals"),
        ("x,y\n1.743,1\n454,2\n2.462,3\n852,4\n", "'1.743' may have a decimal mark or a thousands mark"),
        ("k,x\na,1.5\na,2\na,4\nA,7.5\nb,3\nb,6\nb,8\nB,17\nAll,24.5\n", "rows 5, 9 hold subtotals"),
        ("k,x\nA,7.5\na,1.5\na,2\na,4\nB,26\nb,3\nb,6\nb,8\nb,9\n", "rows 2, 6 hold subtotals"),
        ("x,y\n1,\0\n", "line 2 holds a NUL"),
        ("n,x\na,1\nb,2\nc,6\nMean,3\nSD,2.65\n", "row 5 holds the means .* and the rows below"),
        ("n,x\na,1\nb,2\nc,6\nTotal,9\nAverage,3\n", "row 5 holds the totals .* and the rows below"),
        ("x,y\n1,2\n3,4\nx,y\n5,6\n", "row 4.*delete the repeated header"),
        ("x,y\nred,2\nblue,4\n", "row 2.*nor is any other cell"),
        (b"PK\x03\x04", "an archive or a damaged or locked workbook"),
        ("x," * 30_000, "the limit is 20,000"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_refusals_name_the_file_and_the_cause(read, content, cause):
    with pytest.raises(NtdeapError, match=f"data.csv.*{cause}"):
        read(content).numbers("x")


def test_a_level_called_average_is_no_summary(read):
    assert read("grade,x\ngood,5\naverage,3\npoor,1\naverage,3\n").n_rows == 4


def test_bzip2_of_any_level(read):
    assert list(read(bz2.compress(b"x,y\n1,2\n", 1)).numbers("y")) == [2]


def test_options_settle_what_a_file_leaves_open(read):
    assert read("x;y\n1.234;5\n", decimal=",").numbers("x") == [1234]
    assert read("x;y\n1.234;5\n", decimal=".").numbers("x") == [1.234]
    assert read("вес,y\n1,2\n".encode("cp1251"), encoding="cp1251").names == ["вес", "y"]


@pytest.mark.parametrize("above", ["", "Flow\n\n", "# gauge 4\n"])
def test_one_column_keeps_its_decimal_commas_and_blank_cells(read, above):
    table = read(above + 'x\n1,5\n""\n\n2,25\n')
    np.testing.assert_array_equal(table.numbers("x"), [1.5, np.nan, 2.25])


def test_a_decimal_comma_far_down_the_file_settles_the_thousands(read):
    assert read("x;y\n" + "950;1\n" * 1500 + "2.100;2,5\n").numbers("x")[-1] == 2100


@pytest.mark.parametrize(
    "content",
    [
        "# x y\n1.68e+03 1\n900 2\n",
        '"x" "y"\n"1" 1680 1\n"2" 900 2\n',
        'x,y\n"1,680",1\n900,2\n',
        "x;y\n$1,680;1\n$900;2\n",
        "x;y\n1.680 €;1,5\n900 €;2\n",
    ],
)
def test_what_other_programs_write(read, content):
    assert list(read(content).numbers("x")) == [1680, 900]


def test_an_encoding_other_than_utf8_is_named(read):
    assert "read as windows-1252" in read(CLEAN.encode("cp1252")).notes[0]
    assert read(CLEAN).notes == read(CLEAN.encode("cp1252"), encoding="cp1252").notes == []


def test_further_marks_for_a_blank(read):
    table = read("x,y\n1,-999\nnd,3\n", blanks=["ND", "-999"])
    np.testing.assert_array_equal([table.numbers("x"), table.numbers("y")], [[1, np.nan], [np.nan, 3]])


def test_rows_that_start_like_comments_are_data(read):
    table = read("#,x\n#1,5\n# a note\n\n#N/A,6\n")
    assert table.names == ["#", "x"] and list(table.row_numbers) == [2, 5] and list(table.empty_rows) == [4]


def test_the_expected_names_tell_the_header_from_a_full_row_above_it(read):
    assert read("Place,Sales\ncity,x\nBern,1\nChur,2\n", expected=["X"]).names == ["city", "x"]
    assert read("city,x\nBern,1\nChur,2\n", expected=["Bern"]).names == ["city", "x"]


def test_a_workbooks_sheets(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"a": [1.125, 2.5]}).to_excel(book, sheet_name="first", index=False)
        frame = pd.DataFrame({"code": ["007", "NA"], "day": pd.to_datetime(["2024-02-01", "2024-03-01"])})
        frame.to_excel(book, sheet_name="second", index=False, startrow=2, startcol=1)
    first, second = read_table(path, expected=["a"]), read_table(path, sheet="second")
    assert read_table(path, expected=["Day"]).names == read_table(path).names == second.names
    assert list(first.numbers("a")) == [1.125, 2.5] and "'second'" in first.notes[0]
    assert second.levels("code")[1] == ["", "007", "NA"] and list(second.row_numbers) == [4, 5]
    np.testing.assert_array_equal(second.dates("day"), frame["day"])
    with pytest.raises(NtdeapError, match="did you mean 'second'"):
        read_table(path, sheet="secnd")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["book.xlsx", "book.csv"])
def test_a_workbooks_error_cells_read_as_those_of_its_csv(tmp_path, name):
    frame = pd.DataFrame({"ratio": [1.5, "#DIV/0!", 2.5], "found": [1, 2, "#N/A"], "y": [4, 5, 6]})
    (frame.to_csv if name.endswith("csv") else frame.to_excel)(tmp_path / name, index=False)
    table = read_table(tmp_path / name)
    np.testing.assert_array_equal(table.numbers("found"), [1, 2, np.nan])
    with pytest.raises(NtdeapError, match=r"row 3, column 'ratio': '#DIV/0!' is not a number.*--blank"):
        table.numbers("ratio")
    assert np.isnan(read_table(tmp_path / name, blanks=["#DIV/0!"]).numbers("ratio")[1])


def test_a_row_of_blank_words_is_not_an_empty_row(read):
    assert list(read("x,y\n1,2\nNA,NA\n,\n3,4\n").row_numbers) == [2, 3, 5]


def test_codes_keep_their_spelling_where_they_look_like_numbers(read):
    assert read("code,y\n007,1\n1.50,2\n").levels("code")[1] == ["", "007", "1.50"]
    assert "007" in read("code,y\n" + "123,1\n" * 1500 + "007,2\n").cells("code")
    assert read("code,y\n3.0,1\n3,2\n").levels("code")[1] == ["", "3"]


def test_a_column_of_true_and_false_serves_as_levels_or_as_numbers(read):
    table = read("flag,y\nTRUE,1\nfalse,2\n,3\n")
    assert table.levels("flag")[1] == ["", "false", "TRUE"]
    np.testing.assert_array_equal(table.numbers("flag"), [1, 0, np.nan])


def test_dates_with_points_are_not_numbers_with_thousands_points(read):
    table = read("day;x\n31.01.2024;1,5\n01.02.2024;2,5\n")
    assert learn_rules(table, table.names)[1] == {"day": "dates"}


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%Y/%m/%d %H:%M"]
)
def test_dates_in_any_one_spelling(read, form):
    days = pd.date_range("2024-01-02", periods=9, freq="20D")
    table = read("day,x\n" + "".join(f"{day},1\n" for day in days.strftime(form)))
    np.testing.assert_array_equal(table.dates("day"), days)


def test_dates_that_read_two_ways_are_refused(read):
    with pytest.raises(NtdeapError, match=r"row 3.*day or its month first"):
        read("day,x\n01/01/2024,1\n01/02/2024,2\n").dates("day")


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.floats(-1e9, 1e9), st.text('ab,;"\n\t é', min_size=1)), min_size=1, max_size=3),
    st.sampled_from(",;\t"),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("x", "note"), *rows])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(text.getvalue().encode())
    table = read_table(path, decimal=".")
    np.testing.assert_allclose(table.numbers("x"), [x for x, _ in rows], rtol=1e-12)
    codes, levels = table.levels("note")
    assert [levels[code] for code in codes] == [note.strip() for _, note in rows]


PIECES = [
    *',,,;\t"\n\n\n\r .-#',
    "x",
    "y",
    "%",
    "007",
    "1",
    "2.5",
    "1,234",
    "NA",
    "1e999",
    "9" * 400,
    "True",
    "é",
    "\ufeff",
]


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.sampled_from(["", "x,y\n", "x;y\n1;2\n", "x\n"]), st.lists(st.sampled_from(PIECES), max_size=25))
def test_any_text_gives_finite_inputs_or_a_one_line_error(tmp_path_factory, start, pieces):
    path = tmp_path_factory.getbasetemp() / "fuzzed.csv"
    path.write_bytes((start + "".join(pieces)).encode())
    try:
        table = read_table(path)
        inputs = encode(table, learn_rules(table, table.names)[0])
    except NtdeapError as error:
        assert "fuzzed.csv" in str(error) and "\n" not in str(error)
    else:
        assert np.isfinite(inputs).all() and len(inputs) == len(table.row_numbers) > 0


@pytest.mark.parametrize(
    "form",
    [
        "%m/%d/%y %I:%M:%S %p",
        "%d/%m/%Y %I:%M%p",
        "%d.%m.%y %H:%M",
        "%Y%m%d:%H%M",
        "%Y%m%d_%H%M%S",
        "%d-%b-%y %H:%M",
    ],
)
def test_times_as_loggers_write_them(read, form):
    times = pd.date_range("2024-05-17 21:00", periods=60, freq="30min")
    table = read("at,x\n" + "".join(f"{time},1\n" for time in times.strftime(form)))
    assert learn_rules(table, table.names)[1] == {"at": "dates"}
    np.testing.assert_array_equal(table.dates("at"), times)


def test_no_format_with_a_day_and_no_year_reaches_strptime(read, monkeypatch):
    forms, to_datetime = [], pd.to_datetime
    monkeypatch.setattr(pd, "to_datetime", lambda *a, **k: forms.append(k["format"]) or to_datetime(*a, **k))
    dates = read("day,x\nFeb-28,1\nFeb-29,1\nMar-01,2\n", date_format="%b-%d").dates("day")
    read("day,x\n31/01/2024,1\n").dates("day")
    assert list(np.diff(dates)) == [np.timedelta64(1, "D")] * 2
    assert forms and not [form for form in forms if "%d" in form and "%y" not in form.lower()]


@pytest.mark.parametrize(("cells", "form"), [("01/02/24 01/03/24", "%d/%m/%y"), ("010224 010324", "%d%m%y")])
def test_a_date_format_settles_the_dates(read, cells, form):
    content = "day,x\n" + "".join(f"{cell},1\n" for cell in cells.split())
    table = read(content, date_format=form)
    np.testing.assert_array_equal(table.dates("day"), pd.to_datetime(["2024-02-01", "2024-03-01"]))
    assert learn_rules(table, table.names)[1] == {"day": "dates"}
    for wrong in "%Y-%m-%d", "%Q", "%d%d":
        with pytest.raises(NtdeapError, match="the date format"):
            read(content, date_format=wrong)


def test_skipped_lines_keep_their_numbers(read):
    table = read('unit,"7\nlow,high\n3,4\nx,y\n1,2\n', skip=3)
    assert table.names == ["x", "y"] and list(table.row_numbers) == [5]
    with pytest.raises(NtdeapError, match="it is empty"):
        read("x,y\n1,2\n", skip=9)


def test_parquet_keeps_its_time_zone(tmp_path):
    days = pd.date_range("2024-03-29", periods=4, tz="Asia/Tokyo")
    pd.DataFrame({"day": days, "x": range(4)}).to_parquet(tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet")
    assert list(map(str, table.cells("day"))) == list(map(str, days))
    assert learn_rules(table, table.names)[1] == {"day": "dates"}
    np.testing.assert_array_equal(table.dates("day"), days.tz_convert(None))


def test_a_hidden_sheet_is_passed_over_and_merged_cells_keep_their_value(tmp_path):
    book = openpyxl.Workbook()
    shown = book.create_sheet("shown")
    for row in ["Trial 4"], ["heat", "x"], [20, 1], [None, 2], [30, 3]:
        shown.append(row)
    for row in [["heat", "x"]] + [[0, 0]] * 9:
        book.active.append(row)
    shown.merge_cells("A1:B1")
    shown.merge_cells("A3:A4")
    book.active.sheet_state = "hidden"
    book.save(tmp_path / "book.xlsx")
    assert list(read_table(tmp_path / "book.xlsx", expected=["x"]).numbers("heat")) == [20, 20, 30]
    assert read_table(tmp_path / "book.xlsx", sheet="Sheet").n_rows == 9


def test_a_text_that_starts_like_a_comment_keeps_its_row(read):
    assert read("flat,x\nMill Lane,1\n# 4 Low Road,\n# a, long, note\nHigh Street,2\n").n_rows == 3
    assert read("tag\n```\n#1\n# two\n```\n").n_rows == 4


def test_a_tab_in_quotes_above_a_long_table(read):
    assert read('Gain,"2\t",\n\nx,y,z\n' + "1.5,2.5,3.5\n2,1,7\n" * 9000).n_rows == 18_000


def test_counts_that_sum_by_chance_are_no_subtotals(read):
    random = np.random.default_rng(0)
    for mean in [0.5, 1, 3, 8] * 25:
        counts = random.poisson(mean, 12)
        assert read("x\n" + "".join(f"{count}\n" for count in counts) + "1\n").n_rows == 13


@pytest.mark.parametrize(
    "values", [np.arange(45_000, 45_030), np.repeat(np.arange(1, 16), 2), 2 ** np.arange(30)]
)
def test_neighbours_that_are_alike_or_double_are_no_subtotals(read, values):
    assert read("x,a,b\n" + "".join(f"{value},1,1\n" for value in values)).n_rows == 30
