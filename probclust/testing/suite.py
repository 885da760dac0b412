"""`pc.testing.check_family`."""

from typing import Any

import numpy as np

from probclust.data.arguments import read_seed
from probclust.data.context import read_table
from probclust.errors import InputError
from probclust.families.base import Family
from probclust.models.mixture import Mixture
from probclust.runtime import scope
from probclust.testing.densities import monotone_em, normalisation, recovery, sampling, statistics
from probclust.testing.geweke import geweke
from probclust.testing.subject import NotApplicableError, Subject

_MOST_ROWS = 10_000


def check_family(family: Family, data: Any, *, covariates: Any = None, seed: Any = 0) -> dict[str, str]:
    """Check that a family is a distribution and that its optional methods agree with it.

    Args:
        data: a few hundred typical rows. They scale the prior, and set the parameters at which it is checked.

    Returns:
        For each check, "passed", or "skipped" and why.

    Raises:
        AssertionError: naming each check that failed.
        InputError: if the family cannot be fitted to the data at all.
    """
    table = read_table(data, covariates=covariates)
    outcomes, failures = {}, []
    with scope():
        model, used, _ = Mixture(family, 1).prepare(table)
        # The checks are of the density of whole rows.
        whole = ~np.isnan(used.values).any(axis=1) if used.gaps else np.arange(min(used.n_rows, _MOST_ROWS))
        rows = used.of_rows(used.dense(whole), None if used.covariates is None else used.covariates[whole])
        if not rows.n_rows:
            raise InputError("every row has a gap, and the checks need whole ones")
        subject = Subject(model.family, rows, read_seed(seed))  # type: ignore[attr-defined]
        for check in (normalisation, sampling, statistics, recovery, monotone_em, geweke):
            try:
                check(subject)
                outcomes[check.__name__] = "passed"
            except NotApplicableError as reason:
                outcomes[check.__name__] = f"skipped: {reason}"
            except (AssertionError, InputError) as failure:
                failures.append(f"{check.__name__}: {failure}")
    if failures:
        raise AssertionError(f"{family!r} failed " + "; ".join(failures))
    return outcomes
