import pandas as pd
import pytest


@pytest.fixture
def column(measure):
    """The cells of a category as they are read, None where missing, and the notes in one text."""

    def column(cells, numbers=None, **options):
        numbers = numbers or [row + 0.5 for row in range(len(cells))]
        rows = "".join(f"{cell}\t{number}\n" for cell, number in zip(cells, numbers, strict=True))
        found = measure("kind\tx\n" + rows, **options)
        return [None if pd.isna(cell) else cell for cell in found.frame["kind"]], " ".join(found.notes)

    return column


@pytest.mark.parametrize(
    "other", ["new york", "NEW YORK", "New  York", "NewYork", "New\u00a0York", "New York.", "Ｎew York"]
)
def test_spellings_of_a_level_are_merged_under_the_commonest(column, other):
    cells, notes = column([other, "New York", " New York ", "Oslo"])
    assert cells == ["New York"] * 3 + ["Oslo"]
    assert notes == f"Read as one level in kind: {other!r} as 'New York'."


def test_letter_case_is_kept_where_nothing_else_differs(column):
    cells, notes = column(["AA", "Aa", "aa", " Aa", "A a"])
    assert cells == ["AA", "Aa", "aa", "Aa", "Aa"]
    assert "Only letter case tells apart the levels of kind: 'AA', 'Aa', 'aa'." in notes


def test_none_is_a_level_and_na_a_gap_and_both_are_said(column):
    cells, notes = column(["None", "School", "NA", "NA", ""])
    assert cells == ["None", "School", None, None, None]
    assert "Read as a level of kind: 'None' (1 cell). If it is a gap, pass --missing 'None'." in notes
    assert "Read as missing in kind: 'NA' (2 cells). If it is a level, pass --not-missing 'NA'." in notes


def test_either_choice_can_be_reversed(column):
    assert column(["None", "EU", "NA"], missing=("none",), not_missing=("NA",))[0] == [None, "EU", "NA"]


def test_none_is_a_gap_where_the_file_s_numbers_have_it(column):
    cells, notes = column(["None", "a", "b"], numbers=[1.5, "None", 2.5])
    assert cells == [None, "a", "b"]
    assert "Read as missing in kind: 'None'" in notes
    assert "Read as missing in x: 'None'" in notes


def test_true_and_false_are_booleans_or_on_request_numbers(column):
    texts = ["TRUE", "false", "None", "True "]
    assert column(texts)[0] == [True, False, None, True]
    assert column(texts, numeric=("kind",))[0] == [1.0, 0.0, None, 1.0]


@pytest.mark.parametrize(
    ("texts", "options", "cells"),
    [
        (["1", "1.0", "2.5"], {}, [1, 1, 2.5]),
        (["1", "2", "3+"], {}, ["1", "2", "3+"]),
        (["01", "1", "02"], {}, ["01", "1", "02"]),
        (["1", "2", "None"], {"not_missing": ("None",)}, ["1", "2", "None"]),
    ],
)
def test_numbers_as_categories(column, texts, options, cells):
    assert column(texts, categorical=("kind",), **options)[0] == cells


def test_a_lone_level_among_common_ones_is_pointed_out(column):
    notes = column(["North", "South"] * 20 + ["Suoth"])[1]
    assert notes == "Only one row has each of these levels of kind: 'Suoth' (line 42)."
