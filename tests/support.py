"""Data and oracles that tests share."""

import json
import runpy
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

ROOT = Path(__file__).resolve().parents[1]
REFERENCE = ROOT.parent / "shared" / "reference"
CODES = ("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV")
NAMES = ("full", "tied", "diag", "tied_diag", "spherical", "tied_spherical")
_NOT_MEASUREMENTS = ["Species", "class", "sp", "sex", "index", "group"]


def reference_file(name):
    if not (path := REFERENCE / name).exists():
        pytest.skip(f"the reference data is absent: {name}")
    return path


def reference_json(name):
    return json.loads(reference_file(name).read_text())


def dataset(name):
    return pd.read_csv(reference_file(f"gaussian/{name}.csv"))


def measurements(name):
    return dataset(name).drop(columns=_NOT_MEASUREMENTS, errors="ignore")


def blobs():
    rng = np.random.default_rng(0)
    return np.vstack([rng.normal((0, 0), 1, (150, 2)), rng.normal((8, 6), 1, (150, 2))])


def planted(n, d, k, spread=4.0, seed=0):
    """Rows around random centres, and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(k, size=n)
    return rng.normal(0, spread, (k, d))[labels] + rng.normal(size=(n, d)), labels


def log_joint(fit, x):
    """Rows x k, from a Gaussian fit's public parameters, by SciPy."""
    parts = zip(fit.weights, fit.params["mean"], fit.params["covariance"], strict=True)
    return np.column_stack([np.log(w) + multivariate_normal(m, c).logpdf(x) for w, m, c in parts])


def log_density(fit, x):
    return logsumexp(log_joint(fit, x), axis=1)


def same_partition(first, second):
    pairs = set(zip(np.asarray(first).tolist(), np.asarray(second).tolist(), strict=True))
    return len(pairs) == len(set(first)) == len(set(second))


@contextmanager
def compilations():
    """Collects one entry for each program that XLA compiles."""
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def run_python(code, timeout=300):
    """What `code` prints in a fresh process."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True, timeout=timeout
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def from_gallery(folder, name):
    """The names that a file of `models/` or `inference/` defines."""
    return SimpleNamespace(**runpy.run_path(str(ROOT / folder / f"{name}.py")))


def customers(n=600, seed=0):
    """A frame of two planted segments, with gaps and columns that say nothing; and the segments."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(n) < 0.35).astype(int)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D")
    words = np.array(["the", "service", "was", "slow", "but", "I", "liked", "it", "a", "lot"])
    frame = pd.DataFrame(
        {
            "customer_id": rng.choice(10**6, n, replace=False),
            "email": [f"user{number}@example.org" for number in range(n)],
            "spend": rng.normal(100 + 60 * labels, 15),
            "plan": np.array(["basic", "plus", "pro"])[rng.binomial(2, 0.2 + 0.55 * labels)],
            "age": rng.normal(35 + 10 * labels, 8).round(),
            "member": rng.random(n) < 0.2 + 0.6 * labels,
            "rating": 1 + rng.binomial(4, 0.4 + 0.3 * labels),
            "joined": days,
            "last_seen": days.strftime("%d/%m/%Y"),
            "comment": rng.choice([" ".join(rng.permutation(words)) for _ in range(40)], n),
            "country": "NL",
        },
        pd.Index([f"c{number}" for number in range(n)], name="key"),
    )
    for name in ("spend", "plan", "age", "rating"):
        frame[name] = frame[name].mask(rng.random(n) < 0.08)
    return frame, labels


def flower():
    """With the types that R gives its columns."""
    frame = pd.read_csv(reference_file("medoids/flower.csv"))
    kinds = {"N": "category", "O": pd.CategoricalDtype(ordered=True), "I": float}
    return frame.astype(
        {name: kinds[kind] for name, kind in reference_json("medoids/cluster.json")["gower_types"].items()}
    )
