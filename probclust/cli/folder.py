"""Reads the text files below a folder. Every other file that is not hidden is named as left out."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from probclust.cli.table import counted, shorten
from probclust.errors import InputError

# No table's suffix is among them, so that a file from --out is never a document.
TEXT_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".rst")
# How a `TopicReport` starts, which the shell may have saved among the documents.
EARLIER_REPORT = re.compile(r"\ufeff?Read [\d,]+ documents from .+\.\nCounted [\d,]+ words? ")


@dataclass(frozen=True)
class Folder:
    """Files go by their relative names, in the order of those."""

    texts: dict[str, str]
    files: list[Path]  # those of the texts
    left_out: dict[str, str]  # name to reason


def read_folder(root: Path, encoding: str) -> Folder:
    folder = Folder({}, [], {})
    for name, path in sorted((_name(path, root), path) for path in _walk(root)):
        try:
            folder.texts[name] = _read_document(path, encoding)
            folder.files.append(path)
        except InputError as reason:
            folder.left_out[name] = str(reason)
    if not folder.texts:
        raise InputError(" ".join([f"{root} holds no text files.", *describe_left_out(folder.left_out)]))
    return folder


def describe_left_out(left_out: Mapping[str, str]) -> list[str]:
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in left_out.items():
        names_by_reason.setdefault(reason, []).append(repr(name))
    return [
        f"Left out {counted(len(names), 'file')} ({reason}): {shorten(names)}"
        for reason, names in names_by_reason.items()
    ]


def read_text(path: Path, encoding: str) -> str:
    """The error is the reason alone, without the file's name."""
    advice = "name its --encoding, such as cp1252 or utf-16"
    try:
        text = path.read_text(encoding=encoding)
    except UnicodeError:
        raise InputError(f"not {encoding} text: {advice}") from None
    # Binary files and UTF-16 can decode without an error.
    if "\0" in text:
        raise InputError(f"binary, or not {encoding} text: {advice}")
    return text


def _walk(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_dir() and not path.is_symlink():  # a link may lead in a circle
            yield from _walk(path)
        else:
            yield path


def _name(path: Path, root: Path) -> str:
    # A name's bytes need not be UTF-8, but what is written must be.
    return os.fsencode(path.relative_to(root).as_posix()).decode(errors="backslashreplace")


def _read_document(path: Path, encoding: str) -> str:
    if not path.is_file():
        raise InputError("a link to a folder" if path.is_dir() else "not a plain file")
    if path.suffix.lower() not in ("", *TEXT_SUFFIXES):
        raise InputError(f"the suffix is none of {', '.join(TEXT_SUFFIXES)}")
    text = read_text(path, encoding)
    if EARLIER_REPORT.match(text):
        raise InputError("the output of an earlier run")
    return text
