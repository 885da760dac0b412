import os
import re
import shlex
import unicodedata
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import probclust as pc
from probclust.cli.documents import read_documents
from probclust.cli.options import ReadOptions
from probclust.cli.words import count_words, read_stop_words, tokens_of

MANUAL = Path(__file__).parents[2] / "docs" / "command-line.md"
THEMES = [
    ["orbit", "rocket", "planet", "comet", "lunar", "galaxy"],
    ["butter", "flour", "crème", "oven", "sugar", "dough"],
    ["goal", "striker", "league", "referee", "pitch", "keeper"],
]
TRUTH = np.arange(30) % 3


@pytest.fixture
def texts(tmp_path, monkeypatch):
    """Documents of one theme each, as the folder `notes` and as `reviews.csv` in the working directory."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    texts = [f"The {' '.join(rng.choice(THEMES[theme], 20))}, in 2024." for theme in TRUTH]
    Path("notes/sub").mkdir(parents=True)
    for number, text in enumerate(texts):
        Path("notes", "sub" * (number >= 20), f"{number:02}.txt").write_text(text, encoding="utf-8")
    pd.DataFrame({"id": range(30), "author": "A. Writer", "review": texts}).to_csv("reviews.csv", index=False)
    return texts


@pytest.fixture
def topics(run):
    return partial(run, "topics")


def test_planted_topics_are_found(texts, topics):
    report = topics("notes", "--k", 3, "--top", 6, "--json", "--out", "out.csv", "--topics-out", "words.tsv")
    found = [sorted(topic["words"]) for topic in report["topics"]]
    labels = np.array([found.index(sorted(theme)) for theme in THEMES])[TRUTH]
    assert (report["words"], report["tokens"], report["labels"]) == (18, 600, labels.tolist())
    out = pd.read_csv("out.csv")
    assert list(out) == ["file", "label", "p_0", "p_1", "p_2", "entropy"]
    assert out["file"].tolist()[19:21] == ["19.txt", "sub/20.txt"]
    assert out.filter(like="p_").to_numpy() == pytest.approx(np.eye(3)[labels], abs=0.05)
    words = pd.read_csv("words.tsv", sep="\t").groupby("topic")
    assert words["word"].apply(sorted).tolist() == found
    assert words["probability"].sum().tolist() == pytest.approx([1] * 3, abs=0.02)


def test_a_folder_and_tables_agree(texts, topics):
    frame = pd.read_csv("reviews.csv")
    frame.to_parquet("reviews.parquet")
    frame[["review"]].to_csv("reviews.tsv", sep="\t", index=False)
    frame.assign(price=1.5).to_csv("de.csv", sep=";", decimal=",", encoding="cp1252", index=False)
    expected = topics("notes", "--k", 3, "--json")
    for source in ["reviews.parquet"], ["reviews.tsv"], ["de.csv", "--encoding", "cp1252"]:
        report = topics(*source, "--k", 3, "--json", "--out", "out.csv")
        assert report["column"] == "review"
        assert (report["topics"], report["proportions"]) == (expected["topics"], expected["proportions"])
    out = pd.read_csv("out.csv", sep=";", decimal=",", encoding="cp1252")
    assert out["review"].tolist() == texts
    assert out.filter(like="p_").to_numpy() == pytest.approx(np.array(expected["proportions"]))


def test_the_manual_s_examples_run_and_held_out_documents_choose_k(texts, run):
    examples = re.findall(r"(?m)^probclust (topics .*)", MANUAL.read_text(encoding="utf-8"))
    printed, report = (run(*shlex.split(example)) for example in examples)
    assert "Read 30 documents from notes." in printed
    assert (report["k"], sorted(row["k"] for row in report["table"])) == (3, [2, 3, 4])


def test_a_document_without_words_is_named_and_left_blank(texts, topics):
    pd.DataFrame({"label": "x", "text": [*texts, "NA", "it is 42", "unheard"]}).to_csv("t.csv", index=False)
    report = topics("t.csv", "--k", 3, "--json", "--out", "out.csv")
    assert report["empty"] == [32, 33, 34]
    assert report["labels"][30:] == report["proportions"][30:] == [None] * 3
    assert Path("out.csv").read_text(encoding="utf-8").endswith("x,unheard,,,,,\n")
    assert "in 3 documents: lines 32, 33, 34" in topics("t.csv", "--k", 3, "--out", "out.parquet")
    labels = pd.read_parquet("out.parquet")["label_2"]
    assert (labels[:30].tolist(), labels[30:].isna().all()) == (report["labels"][:30], True)


def test_what_is_not_a_document_is_named_and_earlier_output_is_not_read(texts, topics):
    first = topics("notes", "--k", 3, "--out", "notes/out.csv")
    others = {"report.txt": first.encode(), "a.pdf": b"%PDF", "old.txt": b"cr\xe8me", "wide": b"a\0b\0"}
    for name, content in (others | {".hidden.txt": b"rocket"}).items():
        Path("notes", name).write_bytes(content)
    Path("notes/loop").symlink_to(".")
    os.mkfifo("notes/pipe.txt")
    report = topics("notes", "--k", 3, "--json")
    assert len(report["documents"]) == 30
    assert set(report["left_out"]) == {*others, "out.csv", "loop", "pipe.txt"}
    assert "--encoding" in report["left_out"]["old.txt"]


def test_file_names_stay_text(texts, topics, refusal):
    for name in "=1+1.txt", "red\x1b[31m\n.txt", "bell\a.pdf", os.fsdecode(b"caf\xe9.txt"):
        Path("notes", name).touch()
    printed = topics("notes", "--k", 3, "--out", "out.csv")
    assert r"'red\x1b[31m\n.txt'" in printed
    assert printed.replace("\n", "").isprintable()
    assert {"'=1+1.txt", r"caf\xe9.txt"} < set(pd.read_csv("out.csv")["file"])
    assert r"no\x1b[2J: No such file" in refusal("topics", "no\x1b[2J")


def test_a_tiny_corpus_keeps_all_its_words(save, topics):
    path = save("text\nred apples; ripe apples\nfast ripe cars\nripe apples\nripe\n")
    report = topics(path, "--column", "text", "--k", "2,9", "--json")
    assert (report["k"], report["words"], report["tokens"]) == (2, 5, 10)
    assert "above 4" in report["notes"][0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (unicodedata.normalize("NFD", "CRÈME crème l’École"), "crème crème école"),
        ("ΛΌΓΟΣ Straße İzmir Москва", "λόγος straße izmir москва"),
        ("हिन्दी भाषा", "हिन्दी भाषा"),
        ("42 3.14 1_000 ٤٢ x b12 snake_case", "b12 snake case"),
        ("\ufeffﬁsh hy\xadphen \x1bred", "fish hyphen red"),
    ],
)
def test_tokens(text, expected):
    assert tokens_of(text) == expected.split()


def test_stop_words_and_limits(save):
    texts = ["the Über cat", "the über dog didn't", "the über cat dog eel", ""]

    def words(stop_words, *limits):
        return " ".join(count_words(texts, read_stop_words(stop_words, "utf-8")).pruned(*limits).words)

    assert words("english", 1, 1) == "cat dog eel über"
    assert words(str(save("\ufeffU\u0308BER\r\ndidn't, eel", "stop.txt")), 1, 1) == "cat dog the"
    assert words("none", 2, 0.9) == "cat dog"


def test_a_long_repeated_answer_is_not_free_text(texts):
    frame = pd.DataFrame({"answer": "neither agree nor disagree with this statement", "why": texts})
    frame.to_csv("t.csv", index=False)
    assert read_documents(Path("t.csv"), None, ReadOptions()).texts == texts


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("empty", "holds no text files"),
        ("absent.txt", "No such file"),
        ("notes/00.txt", "a single text file"),
        ("notes --encoding utf-16", "not utf-16 text"),
        ("notes --column review", "is a folder"),
        ("notes --k 31", "more topics than there are documents with words (30)"),
        ("notes --min-documents 31", "18 words in fewer than 31 documents (--min-documents)"),
        ("notes --max-share 0.01", "no words are left"),
        ("notes --max-share 50", "expected a share"),
        ("notes --top 0", "--top"),
        ("notes --stop-words german", "english, none or a file"),
        ("notes --stop-words reviews.csv", "all are stop words"),
        ("notes --stop-words short.csv --out short.csv", "an input file"),
        ("notes --topics-out notes/00.txt", "must end in"),
        ("notes --out a.csv --topics-out a.csv", "also the file of --out"),
        ("reviews.csv --out reviews.csv", "an input file"),
        ("reviews.csv --column reviw", "Did you mean 'review'"),
        ("reviews.csv --column id", "holds no text"),
        ("reviews.csv --skip 3-31 --k 1", "only one document"),
        ("two.csv", "several columns hold free text. Choose with --column among 'title', 'body'"),
        ("short.csv", "evidently free text. Choose with --column among 'name', 'grade'"),
        ("short.csv --column grade", "hold no words"),
        ("numbers.csv", "no column holds text"),
    ],
)
def test_refusals_name_the_cause_and_change_nothing(texts, save, refusal, arguments, message):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    Path("empty").mkdir()
    pd.DataFrame({"title": texts, "body": texts}).to_csv("two.csv", index=False)
    save("name,grade,age\nAnn,A,3\nBob,B,4\n", "short.csv")
    save("x,y\n1,2\n3,4\n", "numbers.csv")
    before = files()
    assert message in refusal("topics", *arguments.split())
    assert files() == before


@pytest.mark.parametrize("model", [pc.LDA(3), pc.MixedMembership(pc.Multinomial(), 3)], ids=repr)
def test_predict_applies_a_saved_blend_to_counts_but_not_to_text(texts, run, refusal, model):
    counts = count_words(texts, read_stop_words("english", "utf-8"))
    frame = pd.DataFrame(counts.matrix.toarray(), columns=counts.words)
    frame.to_csv("counts.csv", index=False)
    fit = pc.fit(model, csr_array(counts.matrix) if isinstance(model, pc.LDA) else frame)
    fit.save("blend.fit")
    assert run("predict", "blend.fit", "counts.csv", "--json")["labels"] == fit.labels.tolist()
    assert "the model was fitted on" in refusal("predict", "blend.fit", "reviews.csv")
