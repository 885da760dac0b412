"""The `Fit` of `Potts`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from probclust.data.arguments import read_seed, whole_number
from probclust.data.images import Grid, as_array, read_image
from probclust.data.table import Table, chunks
from probclust.errors import InputError, NotAvailableError
from probclust.families.clusters import draw_levels
from probclust.inference.base import Draws, Engine
from probclust.inference.em import EM
from probclust.inference.gibbs import Gibbs
from probclust.inference.progress import Progress
from probclust.inference.rows import score_rows
from probclust.memory import require_sample_memory
from probclust.models.base import Prepared
from probclust.models.coupled import Start
from probclust.models.population import Population
from probclust.models.potts.lattice import Lattice, Pixels
from probclust.models.potts.model import Potts
from probclust.models.potts.optics import Optics
from probclust.models.potts.palettes import Held
from probclust.models.potts.posterior import COUPLING
from probclust.models.potts.structure import Field
from probclust.results import report, summary
from probclust.results.coupled_fit import CoupledFit
from probclust.results.diagnostics import tails_of
from probclust.results.fit import frozen
from probclust.runtime import programs, scope

if TYPE_CHECKING:
    import pandas as pd

_MOST_DISAGREEMENT = 0.03
_SWEPT_PIXELS = 2**22


def default_sampler(table: Table) -> Gibbs:
    """Probabilities are averaged before labels are drawn from them, so a few sweeps say much."""
    draws = int(np.clip(_SWEPT_PIXELS // table.n_input_rows, 100, 1000))
    return Gibbs(chains=2, warmup=draws // 3, draws=draws)


@dataclass(frozen=True, eq=False, repr=False)
class ImageFit(CoupledFit):
    """Members with a value for each pixel have the image's shape. `weights` are shares of the pixels."""

    _settled: Potts

    _score_kind = "the pseudo-likelihood of an image"
    _criteria = "cv", "bic", "aic"
    _sound_criterion = "cv", "the likelihood of a Potts model has an unknown normaliser"
    _saved = "log_likelihood", "n", "n_parameters", "_measures", "_frame"
    _by_row = "_shares"

    @cached_property
    def _frame(self) -> dict[str, Any]:
        return self._table.remarks.grid._asdict()

    @property
    def _grid(self) -> Grid:
        return Grid(**self._frame)

    @property
    def coupling(self) -> float:
        """The log odds that a nearest neighbour adds to its class."""
        return self._solution.constants[COUPLING]

    @property
    def sharpness(self) -> float:
        """1 for an image of steps and noise, and less for a blurred one, whose classes share their spread."""
        return self._solution.constants["sharpness"]

    def _population_of(self, draws: dict[str, np.ndarray]) -> Population:
        return Population(
            self._table, {"weights": np.full((1, self.k), 1 / self.k)} | draws, self._settled.family
        )

    @cached_property
    def _population(self) -> Population:
        return self._population_of({name: own[None] for name, own in self.params.items()})

    def _elements(self, name: str) -> list[str]:
        return self._population.elements(name)

    @cached_property
    def _measures(self) -> tuple[str, ...]:
        with scope():
            return tuple(self._population.clusters.measures())

    # The pixels

    @cached_property
    def _shares(self) -> np.ndarray:
        return self._solution.responsibilities

    @cached_property
    def responsibilities(self) -> np.ndarray:
        """The image's shape x k. They are 0 outside the mask."""
        return frozen(_probabilities(self._grid, self._shares))

    @cached_property
    def labels(self) -> np.ndarray:
        """Each pixel's likeliest class, or -1 outside the mask."""
        return frozen(self._grid.spread(_likeliest(self._shares), -1, int))

    @cached_property
    def entropy(self) -> np.ndarray:
        """In nats, from 0 to log k. It is 0 outside the mask."""
        total = np.zeros(len(self._shares))
        for own in self._shares.T:
            total -= own * np.log(np.maximum(own, 1e-37))
        return frozen(self._grid.spread(total, 0))

    @property
    def relative_entropy(self) -> float:
        return float(1 - self.entropy.sum() / len(self._shares) / np.log(self.k)) if self.k > 1 else 1.0

    @property
    def sizes(self) -> np.ndarray:
        """The expected number of pixels in each class."""
        return frozen(self.weights * len(self._shares))

    def to_frame(self) -> "pd.DataFrame":
        """A row for each pixel in the mask, indexed by its position."""
        import pandas as pd

        grid = self._grid
        index = pd.MultiIndex.from_arrays(
            grid.inside.nonzero(), names=[f"axis_{n}" for n in range(len(grid.shape))]
        )
        return report.label_frame(
            grid.gather(self.labels), grid.gather(self.responsibilities), grid.gather(self.entropy), index
        )

    # The posterior

    @property
    def _short_chains(self) -> Gibbs:  # type: ignore[override]
        return default_sampler(self._table)

    @property
    def _plausible(self) -> Draws:
        """Mean field takes the labels for independent, which would make every area far too certain."""
        return self._posterior("draws") if self.estimator == "Gibbs" else self._chains

    @property
    def converged(self) -> bool:
        """Under Gibbs: the chains are in one mode, and agree on the pixels' probabilities."""
        return (
            self._solution.converged and self._solution.constants.get("disagreement", 0) < _MOST_DISAGREEMENT
        )

    def areas(self, level: float = 0.95) -> "pd.DataFrame":
        """Each class's area or volume in the units of `spacing`, or in pixels, with its central interval.

        Under mean field, it is that of two short Gibbs chains, stretched to take in the fit's own estimate.
        """
        import pandas as pd

        tails, draws = tails_of(level), self._plausible
        if "weights" not in draws.named:
            raise NotAvailableError("areas needs the draws of weights: add them to keep")
        shares = draws.named["weights"][draws.trusted].reshape(-1, self.k)
        whole = len(self._shares) * np.prod(self._settled.spacing or 1)
        lower, upper = np.quantile(shares, tails, axis=0)
        columns = {
            "area": self.weights,
            "lower": np.minimum(lower, self.weights),
            "upper": np.maximum(upper, self.weights),
        }
        return pd.DataFrame(
            {"share": self.weights} | {name: own * whole for name, own in columns.items()},
            pd.RangeIndex(self.k, name="cluster"),
        )

    # The scores

    @property
    def elbo(self) -> float:
        raise NotAvailableError("the normaliser of a Potts model is unknown, so there is no ELBO")

    @property
    def icl(self) -> float:
        raise NotAvailableError("the normaliser of a Potts model is unknown, so there is no ICL")

    @cached_property
    def n(self) -> float:
        """The number of pixels with values."""
        return self._table.n

    @cached_property
    def n_parameters(self) -> int:
        """Those of the classes, and the coupling if it is learnt."""
        with scope():
            palette: Any = self._solution.source[0].palette_for("likelihood")
        own = (
            palette.components.n_parameters(self.k)
            if hasattr(palette, "components")
            else self.k * palette.densities[0].size
        )
        return own + (self._settled.coupling is None and self.k > 1)

    def _given_neighbours(self, table: Table, shares: np.ndarray) -> np.ndarray:
        """The log density of each pixel that counts, given the other pixels' responsibilities."""
        lattice = Lattice(table.remarks.grid, self._settled.spacing)
        fields = [table.of_counted(lattice.field(own)) for own in shares.T]
        structure, params = self._restored
        densities = np.empty(table.n_rows)
        for rows in chunks(table.n_rows, 1):
            with scope():
                part = table.take(rows, room=min(table.n_rows, 2**17))
                alone, level = score_rows(
                    structure, params, part.ungrouped(), "responsibilities", "log_density"
                )
            field = self.coupling * np.array([own[rows] for own in fields], np.float64)
            odds = np.exp(field - field.max(axis=0))
            densities[rows] = level + np.log(
                self.k * np.nan_to_num(np.einsum("kn,nk->n", odds, alone)) / odds.sum(axis=0) + 1e-300
            )
        return densities

    @cached_property
    def _restored(self) -> tuple[Any, Any]:
        with scope():
            return self._population.first_restored()

    @cached_property
    def log_likelihood(self) -> float:
        """A pseudo-likelihood: the sum of each pixel's log density given its neighbours' responsibilities."""
        return float(self._pointwise("bic").sum())

    def _pointwise(self, criterion: str) -> np.ndarray:
        return self._given_neighbours(self._table, self._shares)

    def _held_out(self, table: Table, seed: int) -> np.ndarray:
        return self._given_neighbours(table, self._shares)

    # New images

    def _label(self, new: Any, mask: Any, seed: Any) -> tuple[Table, np.ndarray]:
        programs.review()
        grid = self._grid
        shape = np.shape(as_array(new))
        channels = shape[grid.channel_axis] if grid.channel_axis in range(len(shape)) else 1  # type: ignore[index]
        # Only a channel that the classes do not have can be an opacity.
        alpha = channels > len(self._layout.columns) and (grid.alpha or None)
        table = read_image(new, grid.channel_axis, mask, alpha=alpha)
        if len(table.remarks.grid.shape) != len(grid.shape) or table.n_columns != len(self._layout.columns):
            raise InputError(
                f"the model was fitted on {len(grid.shape)} axes and "
                f"{summary.counted(len(self._layout.columns), 'channel')}, "
                f"but the image has {len(table.remarks.grid.shape)} and {table.n_columns}"
            )
        table, (structure, params) = self._layout.select(table), self._restored
        self._settled.family.require_support(table)
        engine: Engine = (
            default_sampler(table) if self.estimator == "Gibbs" else EM(hard=self.estimator == "hard EM")
        )
        with scope(), Progress(None, "predict") as bar:
            pixels, palette = (
                Pixels.of(table, self._settled.spacing),
                Held(structure.components.reading(table), params.components, self.k),
            )
            field = Field(
                pixels,
                self.k,
                lambda need: palette,
                self.coupling,
                Optics.of(pixels, self.k),
                "scaled",
                held=True,
            )
            problem = replace(self._problem(read_seed(seed), bar), table=table)
            return table, engine.solve_coupled(field, problem).responsibilities

    def predict_proba(self, new: Any, *, mask: Any = None, seed: Any = 0) -> np.ndarray:
        """The responsibilities of another image, of any size, under the fitted classes and coupling."""
        table, shares = self._label(new, mask, seed)
        return _probabilities(table.remarks.grid, shares)

    def predict(self, new: Any, *, mask: Any = None, seed: Any = 0) -> np.ndarray:
        table, shares = self._label(new, mask, seed)
        return table.remarks.grid.spread(_likeliest(shares), -1, int)

    def log_density(self, new: Any, *, mask: Any = None, seed: Any = 0) -> np.ndarray:
        """What `log_likelihood` adds up, for each pixel of `new`. It is 0 where there is no value."""
        table, shares = self._label(new, mask, seed)
        densities = np.zeros(table.n_input_rows)
        densities[... if table.counted is None else table.counted] = self._given_neighbours(table, shares)
        return table.remarks.grid.spread(densities, 0)

    def sample(self, n: int, seed: Any = 0) -> np.ndarray:
        """`n` images with labels from the responsibilities, new values, and NaN outside the mask."""
        rng, n = np.random.default_rng(read_seed(seed)), whole_number("n", n)
        require_sample_memory(n, self._grid.inside.size * len(self._layout.columns))
        with scope():
            rows = (
                self._population.clusters.simulate(draw_levels(self._shares, rng), None, rng)
                for _ in range(n)
            )
            return np.stack([self._grid.picture(self._layout.write(own)) for own in rows])

    def _start_for(self, prepared: Prepared, table: Table) -> Start:
        grid = table.remarks.grid
        if grid is None or grid.shape != self._grid.shape:
            raise InputError(f"init is a fit to an image of shape {self._grid.shape}, which the data is not")
        return Start(prepared.table.of_counted(grid.gather(self.responsibilities)))

    def summary(self) -> str:
        grid, count = self._grid, summary.counted
        pixels = count(len(self._shares), "pixel" if len(grid.shape) == 2 else "voxel")
        learnt = " (learnt)" if self._settled.coupling is None else ""
        lines = [
            f"{self.model} on {pixels} of {' x '.join(map(str, grid.shape))}, "
            f"{count(len(self.columns), 'channel')}, by {self.estimator}",
            f"coupling {self.coupling:.2f}{learnt}, relative entropy {self.relative_entropy:.3f}",
            self._describe_chains() if self.estimator == "Gibbs" else summary.describe_run(self),
            *summary.known_classes(self),
            *["The last channel is alpha: clear pixels are left out"] * grid.alpha,
            *(f"Set aside channel {name}: {reason}" for name, reason in self.set_aside.items()),
        ]
        if unseen := len(self._shares) - self.n:
            lines.append(f"{count(unseen, 'pixel')} with no value: labelled by the neighbours")
        with scope():
            title, profile = self._population.clusters.headline()
        named = {
            (f"channel {name}" if isinstance(name, int) else name, level): own
            for (name, level), own in profile.items()
        }
        return "\n".join([*lines, "", summary.cluster_table(self, title, named)])

    def _describe_chains(self) -> str:
        run = f"{summary.counted(self.starts, 'chain')} of {summary.counted(len(self.history), 'draw')}"
        apart = self.starts - self.starts_at_best
        note = (
            f"{apart} stayed in another mode"
            if apart
            else f"their probabilities differ from the mean by {self._solution.constants['disagreement']:.3f}"
        )
        return f"{'converged' if self.converged else 'NOT converged'}: {run}; {note}"


def _likeliest(shares: np.ndarray) -> np.ndarray:
    """NumPy's argmax is slow along a short axis."""
    labels, top = np.zeros(len(shares), np.int8), shares[:, 0].copy()
    for number, own in enumerate(shares.T[1:], 1):
        np.maximum(labels, (own > top) * np.int8(number), out=labels)
        np.maximum(top, own, out=top)
    return labels


def _probabilities(grid: Grid, shares: np.ndarray) -> np.ndarray:
    rows = np.array(shares, np.float64, order="C")
    rows /= (rows @ np.ones(rows.shape[1]))[:, None]
    return grid.spread(rows, 0)
