import csv
import os

import pandas as pd
import pytest

from probclust import InputError
from probclust.cli import writing
from probclust.cli.writing import RowsFile, check_destinations, free_names, write_together


def write_results(path, table, results, **options):
    write_together({path: RowsFile(path, table, results, **options).write})


def results(table):
    return pd.DataFrame({"label": 0, "p_0": 0.25}, index=table.places)


def written(path, table, **options):
    write_results(path, table, results(table), **options)
    return path.read_bytes().decode()


def test_cells_come_back_as_they_were(read, tmp_path):
    rows = ["007,01/02/2024,1.50", ' Zoë ,"a,""b""\r\nc",NA', "12345678901234567890,,-1E3"]
    table = read(",x,x\n" + "\n".join(rows))
    expected = ",x,x,label,p_0\n" + "".join(f"{row},0,0.25\n" for row in rows)
    assert written(tmp_path / "out.csv", table) == expected


def test_semicolons_and_decimal_commas_are_kept(read, tmp_path):
    table = read("x;y\n-1,5;2\n")
    assert written(tmp_path / "out.csv", table, decimal=",") == "x;y;label;p_0\n-1,5;2;0;0,25\n"
    assert written(tmp_path / "OUT.TSV", table, decimal=",") == "x\ty\tlabel\tp_0\n-1,5\t2\t0\t0,25\n"


@pytest.mark.parametrize("name", ["out.csv", "out.tsv"])
def test_text_cannot_run_as_a_formula(read, tmp_path, name):
    formulas = ["=1+1", "+A1", "-1+2", "@SUM(A1)", " =1", "\t=1", "\r=1", "＝1", "-inf"]
    harmless = ["-1.5", "+2", "-1,5", "-1e-3", "-5%", "a=b"]
    table = read("=name,x\n" + "".join(f'"{cell}",1\n' for cell in formulas + harmless))
    write_results(tmp_path / name, table, results(table))
    with (tmp_path / name).open(newline="", encoding="utf-8") as file:
        cells = [row[0] for row in csv.reader(file, delimiter="," if name == "out.csv" else "\t")]
    assert cells == ["'" + cell for cell in ["=name", *formulas]] + harmless


def test_results_stay_with_their_rows_across_batches(read, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "BATCH_CELLS", 7)
    table = read("x\n" + "".join(f"{row}\n" for row in range(10)))
    write_results(tmp_path / "out.csv", table, pd.DataFrame({"label": range(10)}))
    assert (tmp_path / "out.csv").read_text() == "x,label\n" + "".join(f"{row},{row}\n" for row in range(10))


def test_parquet_keeps_types_and_index_and_can_become_text(read, tmp_path):
    frame = pd.DataFrame(
        {"n": pd.array([1, None], "Int64"), "text": pd.Categorical(["=1", None]), "list": [[1], [2, 3]]},
        index=pd.Index(["a", "b"], name="key"),
    )
    frame.to_parquet(tmp_path / "in.parquet")
    table = read(tmp_path / "in.parquet")
    write_results(tmp_path / "out.parquet", table, results(table))
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), frame.assign(label=0, p_0=0.25))
    assert written(tmp_path / "out.csv", table).splitlines()[1:] == [
        "1,'=1,[1],a,0,0.25",
        ',,"[2, 3]",b,0,0.25',
    ]


def test_text_stays_text_in_parquet(read, tmp_path):
    table = read("x,x\n007,1.50\n")
    write_results(tmp_path / "out.parquet", table, results(table))
    row = pd.read_parquet(tmp_path / "out.parquet").iloc[0].to_dict()
    assert row == {"x (column 1)": "007", "x (column 2)": "1.50", "label": 0, "p_0": 0.25}


def test_results_never_take_the_name_of_an_input_column():
    assert free_names(["label", "p_0"], ["x"]) == ["label", "p_0"]
    assert free_names(["label", "p_0"], ["label", "p_0_2"]) == ["label_3", "p_0_3"]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(read, save, tmp_path):
    table, out = read("name,x\nZoë,1\n"), save("old", "out.csv")
    with pytest.raises(InputError, match="cannot write"):
        write_results(out, table, results(table), encoding="ascii")
    assert out.read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.csv", "out.csv"]


@pytest.mark.skipif(os.name != "posix", reason="needs links and permission bits")
def test_replacing_keeps_permissions_and_links(read, save, tmp_path):
    target = save("old", "target.csv")
    target.chmod(0o600)
    (tmp_path / "link.csv").symlink_to(target)
    assert written(tmp_path / "link.csv", read("x\n1\n")) == target.read_text()
    assert target.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("out.xlsx", "must end in"),
        ("absent/out.csv", "cannot write"),
        ("folder.csv", "not a plain file"),
        ("folder.csv/../data.csv", "is an input file"),
    ],
)
def test_bad_destinations_are_refused(save, tmp_path, name, message):
    (tmp_path / "folder.csv").mkdir()
    with pytest.raises(InputError, match=message):
        check_destinations({"--out": tmp_path / name}, save("x\n1\n"))
