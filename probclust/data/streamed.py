"""A stream's blocks as checked tables, and sums over them on all the cores, devices and processes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from probclust.data.blocks import capacity, padded, sealed
from probclust.data.context import read_new
from probclust.data.layout import Layout
from probclust.data.spool import Spool, has_room_for
from probclust.data.streams import Piece, Stream, by_position, take
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.runtime import pipelined
from probclust.team import Team

Result = TypeVar("Result")


class Part(NamedTuple):
    """A block as it was read."""

    number: int
    rows: range
    piece: Piece
    per_row: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Feed:
    """This process's rows, with the arguments that have a value for each."""

    stream: Stream
    team: Team
    per_row: Mapping[str, Any]
    resident: bool = False
    """Whether the rows were in memory anyway, so that their blocks may stay on the devices."""

    def parts(self) -> Iterator[Part]:
        first = 0
        for number, piece in enumerate(self.stream.blocks(len(self.team.local))):
            rows = range(first, first := first + piece.shape[0])
            for name, values in self.per_row.items():
                if len(values) < rows.stop:
                    raise InputError(f"{name} has {len(values)} rows, but the data has more")
            own = {
                name: by_position(take(values, slice(rows.start, rows.stop)), piece)
                for name, values in self.per_row.items()
            }
            yield Part(number, rows, piece, own)
        for name, values in self.per_row.items():
            if len(values) != first:
                raise InputError(f"{name} has {len(values)} rows, but the data has {first}")


@dataclass(frozen=True, eq=False)
class Census:
    """What a first pass over a feed found."""

    feed: Feed
    n_rows: int
    """Of this process."""
    room: int
    plain: frozenset[int]
    """The blocks that are arrays with no gaps."""
    positions: np.ndarray
    """Those of this process's rows in the sample."""
    n_gaps: int
    fingerprint: str


class Chunk(NamedTuple):
    part: Part
    table: Table
    device: Any


@dataclass(frozen=True, eq=False)
class Whole:
    """All the rows that a sample stands for, read as the sample was."""

    census: Census
    layout: Layout
    sample: Table
    check: Callable[[Table], None]
    """Refuses rows that the model cannot have produced."""
    given: Callable[[Chunk], np.ndarray] | None = None
    """`init`."""
    _spool: Spool | None = None
    _spooled: list[Part] = field(default_factory=list)
    _checked: set[int] = field(default_factory=set)
    _held: list[Chunk] = field(default_factory=list)

    @property
    def team(self) -> Team:
        return self.census.feed.team

    def map(self, function: Callable[[Chunk], Result]) -> Iterator[Result]:
        """Over this process's blocks, in order. The next ones are read while these are worked on."""
        width, feed = len(self.team.local), self.census.feed
        if feed.resident:
            self._held[:] = self._held or pipelined(self._read, feed.parts(), width)
            return pipelined(function, self._held, width)
        return pipelined(lambda part: function(self._read(part)), self._unchanged(feed.parts()), width)

    @contextmanager
    def spooling(self) -> Iterator["Whole"]:
        """The same rows. If they have to be decoded or computed, many sums over them do that only once."""
        feed, sample = self.census.feed, self.sample
        numbers = (sample.frequency_buffer, sample.context.covariates)
        row_bytes = sum(own[:1].nbytes for own in (*numbers, sample.dense([0])) if own is not None)
        wanted = feed.stream.spool and not (feed.stream.is_at_hand or sample.sparse)
        if not (wanted and has_room_for(row_bytes * self.census.n_rows)):
            yield self
            return
        with closing(Spool()) as spool:
            yield replace(self, _spool=spool, _spooled=[])

    def total(self, function: Callable[[Chunk], Result], starting: bool = False) -> Result:
        """The sum over every process's blocks, in an order that the threads do not change.

        Only if it is `starting` are the chunks sure to have what `given` needs.
        """
        sums: dict[Any, Any] = {}
        with self.team.together():
            for device, terms in self._terms(function, starting and self.given is not None):
                sums[device] = jax.tree.map(np.add, sums[device], terms) if device in sums else terms
        return self.team.total(list(sums.values()))

    def _terms(self, function: Callable[[Chunk], Result], from_source: bool) -> Iterator[tuple[Any, Result]]:
        spool = self._spool
        if spool and spool.full and not from_source:
            chunks = (self._chunk(part, spool.table(part.number)) for part in self._spooled)
            yield from pipelined(lambda own: (own.device, function(own)), chunks, len(self.team.local))
            return
        for chunk, terms in self.map(lambda own: (own, function(own))):
            if spool and spool.filling:
                spool.add(chunk.table)
                self._spooled.append(chunk.part._replace(piece=None, per_row={}))
            yield chunk.device, terms
        if spool:
            spool.seal()

    def _unchanged(self, parts: Iterator[Part]) -> Iterator[Part]:
        count = 0
        for part in parts:
            count = part.rows.stop
            yield part
        if count != self.census.n_rows:
            raise InputError(
                f"the data had {self.census.n_rows:,} rows in the first pass, and has {count:,} in this one: "
                "it must give the same rows each time"
            )

    def _read(self, part: Part) -> Chunk:
        sample, room = self.sample, self.census.room
        if (
            part.number in self.census.plain
            and len(self.layout.kept) == part.piece.shape[1] == sample.n_columns
            and not sample.codings
        ):
            # Its cells have been checked, so JAX can take it as it is.
            full = (
                len(part.rows) == room
                and part.piece.dtype == sample.buffer.dtype
                and not self.census.feed.resident
            )
            buffer = (
                np.ascontiguousarray(part.piece) if full else sealed(part.piece, room, sample.buffer.dtype)
            )
            table = Table(buffer, None, len(part.rows), sample.columns, sample.largest, flat=sample.flat)
        else:
            table = _roomy(
                read_new(self.layout, sample, part.piece, rows=part.rows, **part.per_row),
                room,
                sample.buffer.dtype,
            )
        if part.number not in self._checked and table.n_rows:
            self.check(replace(table, remarks=table.remarks._replace(row_numbers=part.rows)))
            self._checked.add(part.number)
        return self._chunk(part, table)

    def _chunk(self, part: Part, table: Table) -> Chunk:
        return Chunk(part, table, self.team.local[part.number % len(self.team.local)])


def _roomy(table: Table, room: int, dtype: Any) -> Table:
    """With the same padding as the other blocks, so that one program serves all."""
    if table.sparse or not table.n_rows or (table.capacity == capacity(room) and table.buffer.dtype == dtype):
        return table
    covariates, frequencies = table.covariates, table.frequencies
    return replace(
        table,
        buffer=sealed(table.values, room, dtype),
        frequency_buffer=None if frequencies is None else padded(frequencies, room=room),
        context=table.context._replace(covariates=None if covariates is None else sealed(covariates, room)),
    )
