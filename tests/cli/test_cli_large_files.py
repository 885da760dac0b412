"""Files that are read in parts, and the programs that are kept between runs."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import planted

from probclust.cli import large_files, main, reading


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.sampled(2)
def test_parts_give_what_the_whole_file_does(suffix, tmp_path, monkeypatch, capsys):
    x, labels = planted(900, 2, 2)
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "kind": np.array(["p", "q"])[labels]})
    frame.loc[850, "kind"], frame.loc[195:205], frame.loc[290:460] = "rare", np.nan, np.nan
    frame["no"] = np.r_[
        :499, 498:899
    ]  # it counts the rows that are not skipped, even in a part with no values
    path = tmp_path / f"rows{suffix}"
    frame.to_parquet(path) if suffix == ".parquet" else frame.to_csv(path, sep=";", decimal=",", index=False)

    def run(out, *arguments):
        assert main([*map(str, arguments), "--out", str(tmp_path / out), "--json", "--skip", "500"]) == 0
        return json.loads(capsys.readouterr().out), (tmp_path / out).read_bytes()

    grid = "--k", "1-2", "--covariance", "diag"
    whole = run("whole.parquet", "cluster", path, *grid, "--save", tmp_path / "whole")[0]
    predicted = run("new.csv", "predict", tmp_path / "whole", path)
    monkeypatch.setattr(reading, "_PART_CELLS", 600)
    monkeypatch.setattr(large_files, "MOST_LEVELS", 20)  # or every row would be in the sample
    parts = run("parts.parquet", "cluster", path, *grid, "--sample", 100, "--save", tmp_path / "parts")[0]
    assert (parts["rows"], parts["levels"]) == (899, whole["levels"])
    assert parts["best"]["bic"] == pytest.approx(whole["best"]["bic"], abs=1e-3)
    assert parts["not_used"] == whole["not_used"] == {"no": "counts the rows"}
    assert "ranked on a sample" in " ".join(parts["notes"])
    written = [pd.read_parquet(tmp_path / name) for name in ("whole.parquet", "parts.parquet")]
    pd.testing.assert_frame_equal(*written, atol=1e-4)
    in_parts = run("new.csv", "predict", tmp_path / "whole", path)
    assert in_parts[0]["labels"] == predicted[0]["labels"]
    assert (in_parts[0]["lines"], in_parts[1].count(b"\n")) == (predicted[0]["lines"], 900)
    assert run("again.csv", "predict", tmp_path / "parts", path)[0]["labels"] == predicted[0]["labels"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="sets XDG_CACHE_HOME")
def test_a_second_run_compiles_nothing(tmp_path):
    np.savetxt(tmp_path / "x.csv", planted(99, 2, 2)[0], delimiter=",", header="a,b", comments="")
    own = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    own |= {"XDG_CACHE_HOME": str(tmp_path), "JAX_EXPLAIN_CACHE_MISSES": "1"}
    command = [
        sys.executable,
        "-m",
        "probclust.cli",
        "cluster",
        tmp_path / "x.csv",
        "--k",
        "2",
        "--covariance",
        "full",
    ]
    first, second = (
        subprocess.run(command, env=own, capture_output=True, text=True, check=True) for _ in range(2)
    )
    assert first.stdout == second.stdout
    assert "PERSISTENT COMPILATION CACHE MISS" in first.stderr
    assert "PERSISTENT COMPILATION CACHE MISS" not in second.stderr
