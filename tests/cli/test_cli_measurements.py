from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from probclust import InputError

X = [1.5, 2.25, 9.5, 4.5, 3.75, 8.5]


def columns(separator="\t", **cells):
    rows = [list(cells), *zip(*cells.values(), strict=True)]
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "12,345", "12,34,567"], [1234.5, 12345, 1234567]),
        (["1.234,5", "12.345", ",5"], [1234.5, 12345, 0.5]),
        (["1 234,5", "1\u202f000", "1'000"], [1234.5, 1000, 1000]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["1,5E-03", "+2", "−3"], [0.0015, 2, -3]),
        (["$1,200.50", "-$3", "($4)"], [1200.5, -3, -4]),
        (["12,5 %", "3%", "4-"], [12.5, 3, -4]),
        (["1.", "-Inf", "1e999"], [1, -np.inf, np.inf]),
        (["1", "NA", "", "#N/A", "null"], [1] + [np.nan] * 4),
    ],
)
def test_spellings_of_numbers(measure, cells, values):
    frame = measure(columns(name=["a"] * len(cells), x=cells)).frame
    np.testing.assert_array_equal(frame["x"], values)


@pytest.mark.parametrize(("separator", "mark"), [(";", "."), (";", ","), ("\t", ",")])
def test_an_ambiguous_mark_must_be_named(measure, separator, mark):
    text = columns(separator, x=[f"1{mark}234", f"2{mark}500"], y=[3, 5])
    with pytest.raises(InputError, match=r"line 2, column 'x'.*--decimal"):
        measure(text)
    assert measure(text, decimal=mark).frame["x"].tolist() == [1.234, 2.5]
    assert measure(text, decimal="," if mark == "." else ".").frame["x"].tolist() == [1234, 2500]


def test_other_columns_settle_an_ambiguous_mark_and_it_is_said(measure):
    found = measure(columns(";", x=["1.234", "2.500"], y=["3,5", "5"]))
    assert found.frame["x"].tolist() == [1234, 2500]
    assert "Read as thousands" in found.notes[0]
    assert found.decimal == ","


def test_a_point_is_decimal_between_commas_and_it_is_said(measure):
    found = measure("x,y\n1.234,3\n2.500,5\n")
    assert found.frame["x"].tolist() == [1.234, 2.5]
    assert "--decimal ," in found.notes[0]


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["1", "2", "3o"], {}, "line 4, column 'x': '3o' is not a number"),
        (["3o", "2", "1"], {}, "line 2, column 'x': '3o' is not a number"),
        (["$1", "$2", "€3"], {}, "line 4, column 'x': '€3' is not a number"),
        (["1.5", "2.5", "3,5"], {}, "line 4, column 'x': '3,5' is not a number with a decimal point"),
        (["1,5", "2,5", "3,5"], {"decimal": "."}, "line 2, column 'x': '1,5'"),
    ],
)
def test_a_stray_cell_is_named(measure, cells, options, message):
    with pytest.raises(InputError, match=message):
        measure(columns(x=cells, y=[4, 9, 2]), **options)


def test_further_missing_markers(measure):
    found = measure(columns(x=["1", "?", "-999"], y=[2, "?", "?"]), missing=("?", "-999"))
    assert found.frame.count().tolist() == [1, 1]
    assert found.notes == ("Kept without any value in the columns used: lines 3, 4.",)


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("", [0, 3, 4, 7, 8, 9], "an unnamed index"),
        ("Unnamed: 0", [0, 3, 4, 7, 8, 9], "an unnamed index"),
        ("CustomerID", [70, 3, 3, 7, "A8", 9], "an identifier, by its name"),
        ("sample", [103, 101, 102, 104, 105, 106], "counts the rows"),
        ("zip", ["01234", "90210"] * 3, "codes with leading zeros"),
        ("label", [0, 1] * 3, "class labels"),
        ("Date", [45306, 45338] * 3, "a date, by its name"),
        ("day", ["15.01.2024"] * 6, "dates"),
        ("day", [20240115, 20231231] * 3, "dates"),
        ("signup_date", [45306.5, 45338] * 3, "a date, by its name"),
        ("", list("aabbcc"), "an unnamed index"),
        ("label", list("aabbcc"), "class labels"),
        ("name", list("abcdef"), "an identifier or free text: 6 different values in 6"),
        ("remark", [f"it was a fine day on the {day}th" for day in range(4, 10)], "free text"),
        ("note", [""] * 6, "empty"),
    ],
)
def test_columns_that_are_no_measurements_are_named(measure, name, cells, reason):
    found = measure(columns(**{name: cells}, x=X))
    assert list(found.frame) == ["x"]
    assert list(found.not_used.values()) == [reason]


@pytest.mark.parametrize(
    "date",
    [
        *["2024-01-15", "1/15/24", "15. 1. 2024", "15-Jan-24", "Jan-24", "15JAN2024", "January 15th, 2024"],
        *["01/2024", "2024-01-15T10:30:00Z", "Mon Jan 15 10:30:00 2024", "15. März 2024", "2024年1月15日"],
        *["15 de enero de 2024", "Monday, 15 January 2024", "1/15/2024 9:30 AM", "10:30"],
    ],
)
def test_dates_are_set_aside_in_any_spelling(measure, date):
    assert measure(columns(when=[date] * 6, x=X)).not_used == {"when": "dates"}


@pytest.mark.parametrize("level", ["Marketing 2024", "Decaf 12", "May", "18-24", "1/2"])
def test_levels_that_resemble_dates_are_used(measure, level):
    assert measure(columns(kind=[level] * 6, x=X)).not_used == {}


def test_numbers_that_may_be_a_spreadsheet_s_dates_are_pointed_out(measure):
    text = columns(joined=[45306, 45338] * 3, x=X)
    assert "may be a spreadsheet's dates (leave out with --columns): joined." in measure(text).notes[0]
    assert measure(text, numeric=("joined",)).notes == ()


def test_a_long_column_of_identifiers_is_set_aside(measure):
    found = measure(columns(key=[f"k{row}" for row in range(12_000)], x=X * 2000))
    assert found.not_used == {"key": "an identifier or free text: 12,000 different values in 12,000"}


def test_measurements_with_similar_names_are_used(measure):
    assert list(measure(columns(ID=X, acid=[1, 2] * 3, entropy=X)).frame) == ["ID", "acid", "entropy"]


def test_earlier_results_are_not_used(measure):
    assert list(measure(columns(x=X, label=[0] * 6, p_0=X, p_1=X, entropy=X)).frame) == ["x"]


def test_requested_columns_override_the_choice(measure):
    found = measure(columns(id=range(6), x=X, y=[1, 2, 3, 4, 5, "oops"]), columns=("x", "id"))
    assert list(found.frame) == ["x", "id"]
    assert found.not_used == {"y": "not in --columns"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ("Mass",)}, "Did you mean 'mass'"),
        ({"categorical": ("z",)}, "--categorical: .* are 'name', 'mass'"),
        ({"columns": ("gap",)}, "'gap' is empty"),
        ({"numeric": ("name",)}, "line 2, column 'name': 'a' is not a number"),
        ({"numeric": ("mass",), "categorical": ("mass",)}, "both --numeric and --categorical"),
        ({"numeric": ("mass",), "columns": ("name",)}, "'mass' is not in --columns"),
        ({"weights": "mass", "columns": ("mass",)}, "both --weights and --columns"),
        ({"weights": "mass"}, "--weights must be finite and not negative, but line 3 has -2"),
        ({"weights": "gap"}, "line 2, column 'gap': '' is no weight"),
    ],
)
def test_unusable_requests_are_refused(measure, options, message):
    with pytest.raises(InputError, match=message):
        measure("name,mass,gap\na,1,\nb,-2,\n", **options)


def test_a_row_without_values_needs_no_weight(measure):
    assert measure("x,w\n1,2\n,\n3,4\n", weights="w").weights.tolist() == [2, 0, 4]


def test_unsplit_lines_suggest_the_separator(measure):
    with pytest.raises(InputError, match="--separator"):
        measure("x:y\n1:2\n3:4\n")


@pytest.mark.parametrize(("name", "value"), [("Total", 30), ("", 30), ("Mean:", 5), ("Subtotal A", 12)])
def test_a_summary_row_is_refused_until_the_user_decides(measure, name, value):
    text = columns(name=[*"abcdef", name], x=[*X, value])
    with pytest.raises(InputError, match=r"line 8 looks like a summary.*--skip 8"):
        measure(text)
    assert measure(text, skip=(range(8, 9),)).frame["x"].tolist() == X
    assert len(measure(text, keep_totals=True).frame) == 7


def test_a_category_called_average_is_data(measure):
    assert len(measure(columns(rating=["good", "average"] * 3, x=X)).frame) == 6


def test_missing_markers_apply_to_typed_numbers(measure, tmp_path):
    pd.DataFrame({"x": [1, -999, 7]}).to_parquet(tmp_path / "data.parquet")
    np.testing.assert_array_equal(
        measure(tmp_path / "data.parquet", missing=("?", "-999")).frame["x"], [1, np.nan, 7]
    )


def test_parquet_types(measure, tmp_path):
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None, 7], "Int64"),
            "price": [Decimal("1.10"), None, Decimal("2.25")],
            "spelled": ["1,5", None, "2,5"],
            "kind": pd.Categorical(["a", "b", "a"]),
            "flag": [True, False, True],
            "day": pd.to_datetime(["2024-01-15"] * 3),
        },
        index=[4, 9, 2],
    )
    frame.to_parquet(tmp_path / "data.parquet")
    found = measure(tmp_path / "data.parquet")
    numbers = found.frame[["count", "price", "spelled"]]
    np.testing.assert_allclose(numbers, [[1, 1.1, 1.5], [np.nan] * 3, [7, 2.25, 2.5]])
    assert found.frame[["kind", "flag"]].to_dict("list") == frame[["kind", "flag"]].to_dict("list")
    assert found.not_used == {"day": "dates", "__index_level_0__": "an unnamed index"}
