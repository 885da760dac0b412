import subprocess
import sys

import pytest

from probclust.cli import main, reading


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "COMMAND"),
        (["cluster"], "FILE"),
        (["cluster", "absent.csv"], "absent.csv: No such file"),
        (["cluster", "data.csv", "--json"], "line 3, column 'y'"),
        (["cluster", "data.csv", "--k", "0"], "--k"),
        (["cluster", "data.csv", "--k", "5-2"], "--k"),
        (["cluster", "data.csv", "--seed", "-1"], "--seed"),
        (["cluster", "data.csv", "--columns", ""], "--columns"),
        (["cluster", "data.csv", "--separator", "::"], "--separator"),
        (["cluster", "data.csv", "--encoding", "nonsense"], "--encoding"),
        (["cluster", "data.csv", "--header-line", "9"], "--header-line 9"),
        (["cluster", "data.csv", "--out", "absent/out.csv"], "cannot write"),
    ],
)
def test_a_failure_is_one_line_on_stderr(save, tmp_path, monkeypatch, capsys, arguments, message):
    save('x,y\n1,2\n3,"two\nlines"\n5,6\n')
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == 2
    printed, errors = capsys.readouterr()
    assert printed == ""
    assert message in errors
    assert errors.count("\n") == 1


def test_an_interrupt_is_quiet(monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(reading, "is_large", interrupt)
    assert main(["cluster", "data.csv"]) == 130
    assert capsys.readouterr() == ("", "")


def test_help_waits_for_no_heavy_import():
    command = [sys.executable, "-X", "importtime", "-m", "probclust.cli", "cluster", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--columns" in run.stdout
    assert {line.split("|")[-1].strip() for line in run.stderr.splitlines()}.isdisjoint({"jax", "pandas"})
