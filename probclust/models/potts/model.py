"""`Potts`."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from probclust.data.arguments import non_negative, whole_number
from probclust.data.context import number_classes
from probclust.data.images import check_channel_axis, read_image
from probclust.data.scales import require_distinct_rows
from probclust.data.sources import numeric_array
from probclust.data.table import Table
from probclust.errors import InputError
from probclust.families.base import Family, check_family
from probclust.memory import in_units
from probclust.models.base import Prepared
from probclust.models.coupled import MOST_CELLS, CoupledModel
from probclust.models.potts.lattice import Pixels
from probclust.models.potts.optics import Optics
from probclust.models.potts.palettes import palette_for
from probclust.models.potts.structure import Field

_MOST_CLASSES = 64


@dataclass(frozen=True, repr=False)
class Potts(CoupledModel):
    """Each pixel of an image or volume is in one of `k` classes, and tends to be in that of its neighbours.

    Args:
        family: the distribution of a pixel's channels in one class.
        coupling: the log odds that each neighbour adds to its class. By default it is learnt.
        spacing: the size of a pixel along each axis. Farther neighbours count for less.
        channel_axis: the axis of the colours or bands, or None if there is none.
        alpha: whether the last channel is an opacity. By default, if it is the fourth and looks like one.
    """

    family: Family
    k: int = field()
    coupling: float | None = None
    spacing: Any = None
    channel_axis: Any = "auto"
    alpha: bool | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        check_family(self.family)
        object.__setattr__(self, "k", whole_number("k", self.k))
        object.__setattr__(self, "channel_axis", check_channel_axis(self.channel_axis))
        if self.k > _MOST_CLASSES:
            raise InputError(
                f"k = {self.k} is above the limit of {_MOST_CLASSES} classes, and would need "
                f"{in_units(4 * 10**6 * self.k)} of memory for each million pixels: use pc.quantise"
            )
        if self.coupling is not None:
            object.__setattr__(self, "coupling", float(non_negative("coupling", self.coupling)))
        if self.spacing is not None:
            spacing = numeric_array("spacing", self.spacing)
            if spacing.shape not in ((2,), (3,)) or not (np.isfinite(spacing) & (spacing > 0)).all():
                raise InputError(
                    f"spacing must be a size above 0 for each of 2 or 3 axes, not {self.spacing!r}"
                )
            object.__setattr__(self, "spacing", tuple(map(float, spacing)))

    def __repr__(self) -> str:
        given = ((name, getattr(self, name)) for name in ("coupling", "spacing"))
        return f"Potts({self.family!r}, {self.k}{''.join(f', {n}={v}' for n, v in given if v is not None)})"

    @property
    def reading(self) -> Any:
        return "image", self.channel_axis, self.spacing and len(self.spacing), self.alpha

    def read(self, data: Any, mask: Any = None, known_labels: Any = None, **others: Any) -> Table:  # type: ignore[override]
        for name, given in others.items():
            if given is not None:
                raise InputError(f"{self} does not use {name}")
        table = read_image(data, self.channel_axis, mask, self.reading[2], self.alpha, known_labels)
        shape = table.remarks.grid.shape
        if self.spacing and len(self.spacing) != len(shape):
            raise InputError(f"spacing has {len(self.spacing)} sizes, but the image's shape is {shape}")
        return table

    def prepare(self, table: Table) -> Prepared:
        if (cells := self.k * table.n_input_rows) > MOST_CELLS:
            raise InputError(f"{self} would need {cells:,} probabilities, and the limit is {MOST_CELLS:,}")
        if table.context.known is not None:
            table = number_classes(table, self.k)
        used, layout = self.family.choose_columns(table)
        if self.family.covariates_used(used):
            raise InputError(f"{self} cannot pass covariates to its family")
        family = self.family.settled_on(used)
        family.require_support(used)
        require_distinct_rows(used, self.k)
        return Prepared(replace(self, family=family), used, layout)

    def couple(self, table: Table, room: int) -> Field:
        pixels = Pixels.of(table, self.spacing)
        optics = Optics.of(pixels, self.k)
        # Blur spreads every class alike. Left free, a middle class widens, takes in the edges, and widens
        # more.
        pooling = 1 - optics.sharpness**2 if self.coupling is None else 0
        palettes = partial(palette_for, self.family, pixels, self.k, optics=optics, pooling=pooling)
        return Field(pixels, self.k, palettes, self.coupling, optics, self.family.start_methods(table)[0])  # type: ignore[arg-type]
