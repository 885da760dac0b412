"""The first pass over a stream: it checks every cell, and draws a weighted sample that stands for all rows.

The sample settles the columns, the scales and the starts. So beside rows drawn by chance it has witnesses:
those with the extremes of a column or covariate, its first gap, its first fraction and each of its levels.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from probclust.checkpoints import digest
from probclust.data.blocks import capacity
from probclust.data.context import read_covariates, read_table, read_weights
from probclust.data.reading import copy_source
from probclust.data.remarks import Remarks
from probclust.data.roles import MOST_LEVELS
from probclust.data.sources import open_source
from probclust.data.streamed import Census, Feed, Part
from probclust.data.streams import Piece, Stream, by_position, joined, take
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.geometry.coreset import coreset_rows
from probclust.runtime import pipelined

_SAMPLE_CELLS, _SAMPLE_ROWS = 2**24, (2**12, 2**16)
_LEAST_DRAWN = 256  # of a block
_FOLD = 64  # NumPy reduces long rows much faster than short ones


class Rows(NamedTuple):
    piece: Piece
    weights: np.ndarray
    positions: np.ndarray

    def take(self, rows: Any) -> "Rows":
        return Rows(*(take(own, rows) for own in self))

    @staticmethod
    def join(parts: list["Rows"]) -> "Rows":
        return Rows(*map(joined, zip(*parts, strict=True)))


class _Marks(NamedTuple):
    """Of one block's values, or of its covariates."""

    table: Table
    extremes: np.ndarray
    levels: dict[int, dict[Any, int]]
    """For each column that has few, the first row of each."""
    fractions: dict[int, int]
    """For each column that had none before, the first row that is not a whole number."""


class _Seen(NamedTuple):
    """Of one block."""

    part: Part
    table: Table
    drawn: Rows
    marks: list[_Marks | None]
    fingerprint: str


def take_census(feed: Feed, thorough: bool, fingerprinted: bool) -> Table:
    """The sample, the same in every process, with the `Census` among its remarks.

    Unless it is `thorough`, remote rows are no likelier to be drawn than others.
    """
    with feed.team.together():
        rows, census = _Survey(feed, thorough, fingerprinted).run()
    covariates: Any = feed.per_row.get("covariates")
    shares = feed.team.gather((rows, None if covariates is None else take(covariates, rows.positions)))
    (piece,) = Stream([own.piece for own, _ in shares], rows=2**40).blocks()
    weights, positions = (np.concatenate([own[field] for own, _ in shares]) for field in (1, 2))
    if covariates is not None:
        covariates = by_position(joined([own for _, own in shares]), piece)
    table = read_table(piece, weights, covariates)
    census = replace(census, n_gaps=int(feed.team.sum(np.float64(census.n_gaps))))
    return replace(table, remarks=table.remarks._replace(census=census, row_numbers=positions))


class _Survey:
    def __init__(self, feed: Feed, thorough: bool, fingerprinted: bool):
        self.feed, self.thorough, self.fingerprinted = feed, thorough, fingerprinted
        self.witnesses = _Witnesses(), _Witnesses()
        """For the values, and for the covariates."""

    def _size(self, piece: Piece) -> int:
        width = piece.nnz / piece.shape[0] + 1 if hasattr(piece, "nnz") else piece.shape[1]
        return int(np.clip(_SAMPLE_CELLS / width, *_SAMPLE_ROWS)) // self.feed.team.size + _LEAST_DRAWN

    def run(self) -> tuple[Rows, Census]:
        drawn: list[Rows] = []
        witnesses: list[Rows] = []
        plain, prints, n_rows, n, n_gaps, room = set(), [], 0, 0.0, 0, 0
        for seen in pipelined(self._look, self.feed.parts()):
            part, table = seen.part, seen.table
            n_rows, room = part.rows.stop, max(room, capacity(len(part.rows)))
            prints.append(seen.fingerprint)
            if not table.n_rows:
                continue
            n, n_gaps = n + table.n, n_gaps + (int(np.isnan(table.values).sum()) if table.gaps else 0)
            if (
                isinstance(part.piece, np.ndarray)
                and not (table.gaps or part.per_row)
                and table.counted is None
            ):
                plain.add(part.number)
            drawn.append(seen.drawn)
            witnesses.append(_rows_of(part, table, rows := self._witnesses(seen), table.weights[rows]))
            if sum(len(own.weights) for own in drawn) > 4 * (size := self._size(part.piece)):
                drawn = [self._reduced(Rows.join(drawn), 2 * size, part.number)]
        if not drawn:
            weighed = "frequencies" in self.feed.per_row
            empty = "every row with values has frequency 0" if weighed else "every cell is missing"
            raise InputError(empty if n_rows else "the data has no rows")
        sample, sure = self._reduced(Rows.join(drawn), size, n_rows), Rows.join(witnesses)
        sample = sample.take(np.flatnonzero(~np.isin(sample.positions, sure.positions)))
        sample = sample._replace(
            weights=sample.weights * (n - sure.weights.sum()) / (sample.weights.sum() or 1)
        )
        sample = Rows.join([sample, sure])
        sample = sample.take(np.argsort(sample.positions))
        return sample, Census(
            self.feed, n_rows, room, frozenset(plain), sample.positions, n_gaps, digest(prints)
        )

    def _draw(self, table: Table, size: int, *purpose: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(purpose)
        if table.n_rows <= size:
            return np.arange(table.n_rows), np.array(table.weights)
        if self.thorough or table.frequencies is not None:
            return coreset_rows(table, size, rng)
        return np.sort(rng.choice(table.n_rows, size, replace=False)), np.full(size, table.n / size)

    def _reduced(self, rows: Rows, size: int, turn: int) -> Rows:
        chosen, weights = self._draw(read_table(rows.piece, rows.weights), size, 1, turn)
        return rows.take(chosen)._replace(weights=weights)

    def _look(self, part: Part) -> _Seen:
        source, given = open_source(part.piece), part.per_row.get("frequencies")
        frequencies = (
            None if given is None else read_weights("frequencies", np.asarray(given), source, part.rows)
        )
        table = copy_source(source, Remarks(frequencies, row_numbers=part.rows))
        # Each block is sampled at least as densely as all will be in the end.
        size = max(2 * self._size(part.piece) * len(part.rows) // part.rows.stop, _LEAST_DRAWN)
        drawn = _rows_of(part, table, *self._draw(table, size, 0, part.number))
        covariates = _covariates_of(part, table)
        marks = [
            None if own is None or own.sparse or not own.n_rows else chooser.marks_of(own)
            for chooser, own in zip(self.witnesses, (table, covariates), strict=True)
        ]
        prints = [own.fingerprint() for own in (table, covariates) if self.fingerprinted and own is not None]
        return _Seen(part, table, drawn, marks, "".join(prints))

    def _witnesses(self, seen: _Seen) -> np.ndarray:
        pairs = zip(self.witnesses, seen.marks, strict=True)
        return np.unique(np.array([row for chooser, own in pairs if own for row in chooser.rows(own)], int))


class _Witnesses:
    """Picks the rows of each block that show something new."""

    def __init__(self) -> None:
        self.levels: dict[int, set[Any] | None] = {}
        """None once a column has too many."""
        self.records: Any = None
        self.fractional: set[int] = set()

    def marks_of(self, table: Table) -> _Marks:
        """The part of the work that any thread may do, in any order."""
        columns = range(table.n_columns)
        levels = {j: _first_rows(table, j) for j in columns if self.levels.get(j, ()) is not None}
        fractions = {
            j: int(found.argmax())
            for j in columns
            if j not in self.fractional and (found := np.floor(cells := table.values[:, j]) < cells).any()
        }
        return _Marks(table, _extremes(table.values), levels, fractions)

    def rows(self, seen: _Marks) -> list[int]:
        table, rows = seen.table, list[int]()
        gaps = np.isnan(table.values) if table.gaps else np.zeros((1, table.n_columns), bool)
        marks = np.vstack([seen.extremes, np.where(gaps.any(axis=0), 1, -np.inf)])
        self.records = np.full(marks.shape, -np.inf) if self.records is None else self.records
        for kind, column in np.argwhere(marks > self.records):
            found = (
                gaps[:, column]
                if kind == 2
                else table.values[:, column] == marks[kind, column] * (1, -1)[kind]
            )
            rows.append(int(found.argmax()))
        self.records = np.fmax(self.records, marks)
        rows += [row for column, row in seen.fractions.items() if column not in self.fractional]
        self.fractional.update(seen.fractions)
        for column, firsts in seen.levels.items():
            if (known := self.levels.setdefault(column, set())) is not None:
                new = firsts.keys() - known
                known |= new
                if len(known) > MOST_LEVELS:
                    self.levels[column] = None
                else:
                    rows += [firsts[level] for level in new]
        return rows


def _covariates_of(part: Part, table: Table) -> Table | None:
    """Of the rows that count."""
    if (given := part.per_row.get("covariates")) is None:
        return None
    values, layout = read_covariates(given, len(part.rows), None)
    values, gaps = table.of_counted(values), bool(np.isnan(values).any())
    return Table(values, None, len(values), layout.columns, np.inf, gaps=gaps, codings=layout.codings)


def _rows_of(part: Part, table: Table, rows: np.ndarray, weights: np.ndarray) -> Rows:
    places = rows if table.counted is None else table.input_rows[rows]
    return Rows(take(part.piece, places), weights, part.rows.start + places)


def _extremes(values: np.ndarray) -> np.ndarray:
    """Each column's largest value, and minus its smallest."""
    folded = values if len(values) % _FOLD else values.reshape(-1, _FOLD * values.shape[1])
    high, low = (own.reduce(own.reduce(folded).reshape(-1, values.shape[1])) for own in (np.fmax, np.fmin))
    return np.array([high, -low], np.float64)


def _first_rows(table: Table, column: int) -> dict[Any, int]:
    """Of each level in a column; or of enough of them to show that they are too many."""
    cells, coding = table.values[:, column], table.codings.get(table.columns[column])
    present, firsts = np.unique(cells[: 2 * MOST_LEVELS], return_index=True)
    if np.isfinite(present).sum() <= MOST_LEVELS and len(
        fresh := np.flatnonzero(~np.isin(cells, present) & (cells == cells))
    ):
        more, places = np.unique(cells[fresh], return_index=True)
        present, firsts = np.append(present, more), np.append(firsts, fresh[places])
    kept = np.flatnonzero(np.isfinite(present))[: MOST_LEVELS + 1]
    names = present[kept].tolist() if coding is None else list(coding.decode(present[kept]))
    return dict(zip(names, firsts[kept].tolist(), strict=True))
