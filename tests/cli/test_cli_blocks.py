import re
import shlex
from itertools import combinations, product
from pathlib import Path

import pandas as pd
import pytest

import probclust as pc
from probclust.cli.edges import read_edges
from probclust.cli.options import ReadOptions

MANUAL = Path(__file__).parents[2] / "docs" / "command-line.md"
GROUPS = ["007", "NA", "=1+1", "Zoë", "a", "b", "c", "d"], ["7", "null", "e", "f", "g", "h", "i", "j"]
PAIRS = [*combinations(GROUPS[0], 2), *combinations(GROUPS[1], 2), ("d", "e")]
QUICK = ["--k", "2", "--degree-correction", "no", "--json"]
EDGES = [["1", "2"], ["2", "3"], ["3", "1"], ["3", "4"], ["4", "5"], ["5", "6"]]
BODY = "".join(f"{source},{target}\n" for source, target in EDGES)


@pytest.fixture
def graphs(save, tmp_path, monkeypatch):
    """Two cliques and a bridge, in the working directory."""
    monkeypatch.chdir(tmp_path)
    save("Source,Target\n" + "".join(f" {a} ,{b}\n" for a, b in [*PAIRS, ("a", "a")]), "friends.csv")
    save("# Calls\n" + "".join(f"{a} {b} 2\n" for a, b in PAIRS), "calls.txt")


def partition(nodes, labels):
    return {frozenset(own) for _, own in pd.Series(list(nodes)).groupby(list(labels))}


def test_the_manuals_examples_find_the_cliques(graphs, run, refusal):
    first, second = map(
        shlex.split, re.findall(r"^probclust (blocks .*)$", MANUAL.read_text(encoding="utf-8"), re.M)
    )
    printed = run(*first)
    assert all(part in printed for part in ("Read as undirected", "1 self-loop", "Wrote 16 rows"))
    assert "'007' and '7'" in printed
    nodes = pd.read_csv("nodes.csv", dtype={"node": str}, keep_default_na=False)
    assert list(nodes) == ["node", "label", "p_0", "p_1", "entropy"]
    assert list(nodes["node"]) == [name.replace("=", "'=") for name in GROUPS[0] + GROUPS[1]]
    assert partition(GROUPS[0] + GROUPS[1], nodes["label"]) == set(map(frozenset, GROUPS))
    assert pc.load("friends.fit").to_frame().loc["NA", "label"] == nodes["label"][1]
    assert "block model" in refusal("predict", "friends.fit", "friends.csv")

    report = run(*second)
    assert partition(report["nodes"], report["labels"]) == set(map(frozenset, GROUPS))
    assert report["best"]["affinity"][0][0] == pytest.approx(2, rel=0.15)


def test_the_kind_and_the_weights_can_be_overruled(graphs, run):
    report = run("blocks", "calls.txt", *QUICK, "--weights", "x3", "--unweighted")
    assert report["best"]["affinity"][0][0] == pytest.approx(1, rel=0.15)
    report = run("blocks", "calls.txt", *QUICK, "--directed")
    assert (report["kind"], list(report["not_used"])) == ("directed", ["x3"])


def test_a_bipartite_graph_lists_both_sides(tmp_path, run):
    pairs = [*product(range(4), repeat=2), *product(range(4, 8), repeat=2)]
    pd.DataFrame(pairs, columns=["reader", "book"]).to_parquet(tmp_path / "loans.parquet")
    run("blocks", tmp_path / "loans.parquet", *QUICK, "--bipartite", "--out", tmp_path / "nodes.parquet")
    nodes = pd.read_parquet(tmp_path / "nodes.parquet")
    assert list(nodes["side"]) == ["reader"] * 8 + ["book"] * 8
    for _, side in nodes.groupby("side"):
        assert partition(side["node"], side["label"]) == {frozenset(range(4)), frozenset(range(4, 8))}


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        "FROM,To\n" + BODY,
        "person,friend\n" + BODY,
        "Friends, by year\nExported today\n\nsource,target\n" + BODY,
        "Friends,\n" + BODY,
        "source,target\n\n" + BODY.replace("3,4", ",\n3,4") + ",\n",
        "Friends, by year\n" + BODY.replace(",", "  "),
        "# Nodes: 6, edges: 6\n# FromNodeId\tToNodeId\n" + BODY.replace(",", "\t"),
        "%sym\n" + BODY.replace(",", " ").replace("3 4", "# later\n 3\t4 "),
        "source,target,timestamp\n" + BODY.replace("\n", ",1700000000\n"),
        "source,target,count\n" + BODY.replace("\n", ",3\n"),
        ",a,b\n" + "".join(f"{row},{a},{b}\n" for row, (a, b) in enumerate(EDGES)),
        "target;source\n" + "".join(f"{b};{a}\n" for a, b in EDGES),
    ],
)
def test_lists_as_people_save_them_give_the_same_edges(save, text):
    assert read_edges(save(text), ReadOptions()).frame.to_numpy().tolist() == EDGES


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("Ann Lee,Bob\nCy,Di\nBob,Cy\n", ["Ann Lee", "Bob"]),
        ("a,b\n" + "c,d\n" * 300 + "b,c\n", ["a", "b"]),
        ("#jax,#numpy\n#numpy,#scipy\nada,#jax\n", ["#jax", "#numpy"]),
        ("hub,2\n" + BODY, ["hub", "2"]),
        ("# licence\n" * 250 + BODY, ["1", "2"]),
        ("s,t\nt,u\nu,v\nv,s\n", ["s", "t"]),
        ("# source, target, Weight\na,b,2.0\nc,d,1\n", ["a", "b", 2]),
    ],
)
def test_the_first_edge_is_not_lost(save, text, first):
    assert read_edges(save(text), ReadOptions()).frame.iloc[0].tolist() == first


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("ann,bob\ncy,di\ndi,ed\n", [], "line 1 could be the header or an edge"),
        ("source,target\na,b\nc, \n", [], "line 3 has no node in column 'target'"),
        ("1,\n" + BODY, [], "line 1 has no node"),
        ("source,target,weight\na,b,0.5\n", [], "line 2, column 'weight': '0.5' is not a whole count"),
        ("source,target,weight\na,b,-1\n", ["--unweighted"], "not a weight of 0 or more"),
        ("source,target,weight\na,b,1\nb,c,\n", [], "line 3, column 'weight'"),
        ("0,1,1\n1,0,0\n1,0,0\n", [], "adjacency matrix"),
        (",a,b,c\na,0,2,1\nb,2,0,0\nc,1,0,0\n", [], "adjacency matrix"),
        ("0,1,2\n0,1,1\n1,0,0\n1,0,0\n", [], "adjacency matrix"),
        ("%%MatrixMarket matrix coordinate\n3 3 1\n1 2 1\n", [], "Matrix Market"),
        ("1 2 {'weight': 4}\n", [], "dictionary"),
        ("1\n2\n3\n", [], "two columns"),
        ("# nothing\n", [], "empty"),
        ("source,target\na,a\n", [], "no edge joins"),
        (BODY, ["--k", "7"], "more blocks than there are nodes (6)"),
        (BODY, ["--columns", "x1"], "two different names"),
        (BODY, ["--columns", "x1,x2", "--weights", "x2"], "both the nodes and the weights"),
        (BODY, ["--directed", "--bipartite"], "not allowed"),
        (BODY, ["--out", "nodes.txt"], "must end in"),
    ],
)
def test_a_refusal_names_its_cause(save, refusal, text, options, message):
    assert message in refusal("blocks", save(text), *options)
