import pandas as pd
import pytest

from probclust import InputError

PLAIN = "name,x,y\nZoë,1.5,10\nBo,-2.25,20\nCy,3,35\n"
VALUES = {"x": [1.5, -2.25, 3], "y": [10, 20, 35]}
SEMICOLONS = PLAIN.replace(",", ";").replace(".", ",")

SAVED_FORMS = {
    "plain": PLAIN,
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "carriage returns": PLAIN.replace("\n", "\r"),
    "no last newline": PLAIN.rstrip(),
    "tabs": PLAIN.replace(",", "\t"),
    "pipes": PLAIN.replace(",", "|"),
    "semicolons": SEMICOLONS,
    "declared separator": "sep=;\n" + SEMICOLONS,
    "quoted decimal commas": 'name,x,y\nZoë,"1,5",10\nBo,"-2,25",20\nCy,3,35\n',
    "spaces": PLAIN.replace(",", " , "),
    "spaces before quotes": PLAIN.replace(",", ", ").replace("x", '"x"'),
    "title": "Survey, 2024\n\n" + PLAIN,
    "padded title": "Survey,,\n,,\n" + PLAIN,
    "comments": "# one\n# two\n# three\n# four\n# five\n" + PLAIN,
    "empty lines": "\n" + PLAIN.replace("\n", "\n\n"),
    "padding below": PLAIN + ",,\n,,\n",
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "trailing separators in rows": PLAIN.replace("0\n", "0,\n"),
    "trailing separator in header": PLAIN.replace("y\n", "y,\n"),
    "row names of R": '"x"\t"y"\n"1"\t1.5\t10\n"2"\t-2.25\t20\n"3"\t3\t35\n',
    "long cell": PLAIN.replace("Bo", "o" * 200_000),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_saved_forms_give_the_same_numbers(measure, form):
    assert measure(SAVED_FORMS[form]).frame.select_dtypes(float).to_dict("list") == VALUES


@pytest.mark.parametrize("name", ["DATA.CSV", "data.tsv", "data.txt", "a[1].csv", "data"])
def test_any_name_is_read_as_text(measure, save, name):
    assert measure(save(PLAIN, name)).frame.select_dtypes(float).to_dict("list") == VALUES


def test_spaces_separate_when_asked(measure):
    assert (
        measure(PLAIN.replace(",", "   "), separator=" ").frame.select_dtypes(float).to_dict("list") == VALUES
    )


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(read, save, encoding):
    path = save(PLAIN, encoding=encoding)
    with pytest.raises(InputError, match="--encoding"):
        read(path)
    assert read(path, encoding=encoding).cells["name"][0].as_py() == "Zoë"


def test_every_line_is_a_row_or_in_a_note(read):
    table = read('Title\nname,x\n"two\nlines",1\n\n,\nb,2\nnot "this\n,\n', skip=(range(8, 9),))
    assert table.places.tolist() == [3, 6, 7]
    assert table.notes == (
        "Left out line 1, above the header on line 2.",
        "Left out line 8, as asked.",
        "Left out 2 empty lines (lines 5, 9).",
        "A quoted cell runs over several lines from line 3.",
    )


def test_rows_keep_their_order_across_batches(measure):
    frame = measure("x,y\n" + "".join(f"{row}.5,{-2 * row}\n" for row in range(60_000))).frame
    assert frame["x"].tolist() == [row + 0.5 for row in range(60_000)]
    assert (frame.index.name, frame.index[-1]) == ("line", 60_001)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("x,y\n", "no rows of data"),
        (PLAIN + "Di,4\n", "line 5 has 2 cells where 3 are expected.*--skip 5"),
        (PLAIN + "Di,4,5,6\n", "line 5 has 4 cells"),
        (PLAIN + "Source: survey\n", "line 5 has 1 cell"),
        ("x,y\n1,5,2\n2,5,3\n", "line 2 has 3 cells"),
        (PLAIN.replace("Bo", '"Bo'), "line 3: a cell opens with a quote"),
        ('"' + PLAIN, "line 1: a cell opens with a quote"),
        (PLAIN.split("\n", 1)[1], "line 1 holds numbers.*--no-header"),
        ("a,yes\nb,no\na,no\na,yes\nb,yes\n", "line 1 holds values.*--no-header"),
        ("kind,ok\na,yes\nkind,ok\nb,no\n", "line 3 repeats the header.*--skip 3"),
        ("a,NA,NA\nb,1,2\nc,3,4\n", "line 1 holds .*--no-header"),
    ],
)
def test_broken_files_are_refused_with_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("title", ["", "Survey\n\n", "Survey,,\n,,\n"])
def test_the_header_is_found_without_numbers(read, title):
    assert read(title + ",kind,ok\nr,a,yes\ns,b,no\nt,a,no\n").names == ["column 1", "kind", "ok"]


def test_a_file_without_header_keeps_its_first_row(measure):
    assert measure("1,2\n3,4\n", no_header=True).frame.to_dict("list") == {"x1": [1, 3], "x2": [2, 4]}


def test_names_may_be_numbers_when_the_header_is_given(measure):
    frame = measure("Title\nland,2019,2020\na,1,2\nb,3,4\n", header_line=2).frame.drop(columns="land")
    assert frame.to_dict("list") == {"2019": [1, 3], "2020": [2, 4]}
    assert measure("2019,2020\n1,2\n3,4\n", header_line=1).frame.to_dict("list") == frame.to_dict("list")


def test_one_column_of_decimal_commas_is_not_split(measure):
    assert measure("x\n1,5\n2\n3,25\n").frame["x"].tolist() == [1.5, 2, 3.25]
    assert measure("1,5\n3,25\n", no_header=True, decimal=",").frame["x1"].tolist() == [1.5, 3.25]


def test_repeated_and_empty_names_are_told_apart(read):
    assert read("x,x,, y\n1,2,3,4\n").names == ["x (column 1)", "x (column 2)", "column 3", "y"]


def test_parquet_rows_are_numbered_and_can_be_skipped(measure, tmp_path):
    pd.DataFrame(VALUES).to_parquet(tmp_path / "DATA.PARQUET")
    frame = measure(tmp_path / "DATA.PARQUET", skip=(range(2, 3),)).frame
    assert frame.index.name == "row"
    assert frame["x"].to_dict() == {1: 1.5, 3: 3}


@pytest.mark.parametrize(
    ("name", "message"), [("a.parquet", "as Parquet"), ("a.xlsx", "Save the sheet"), ("a.csv.gz", "Unpack")]
)
def test_other_formats_are_named(read, save, name, message):
    with pytest.raises(InputError, match=message):
        read(save(PLAIN, name))
