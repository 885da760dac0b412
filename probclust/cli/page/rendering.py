"""Fills the template, which escapes every value."""

import math

from jinja2 import Environment, PackageLoader, StrictUndefined

import probclust as pc
from probclust.cli.page import sections
from probclust.cli.report import ClusterReport
from probclust.cli.table import counted
from probclust.plot.style import shortened


def render(report: ClusterReport) -> bytes:
    environment = Environment(
        loader=PackageLoader("probclust.cli.page", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"counted": counted, "shortened": shortened, "number": _number}
    fit, seed = report.comparison.best, report.seed
    replicates = sections.replicates_for(fit)
    page = environment.get_template("page.html").render(
        file=report.file.name,
        version=pc.__version__,
        seed=seed,
        fit=fit,
        replicates=replicates,
        most_replicates=sections.MOST_REPLICATES,
        data=sections.data(report),
        comparison=sections.comparison(report.comparison),
        segments=sections.segments(fit, report.measurements.frame, replicates, seed),
        uncertainty=sections.uncertainty(fit),
        checks=sections.checks(fit, replicates, seed),
    )
    return page.encode(errors="backslashreplace")  # a file's name need not be valid Unicode


def _number(value: float, form: str = ",.0f") -> str:
    return "–" if math.isnan(value) else format(value, form)
