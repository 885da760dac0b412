"""Time every model, engine, member and command at three sizes, to find costs that grow faster than the job.

`python -m benchmarks.growth [NAME ...]` prints a row for each. Growth is the time at the largest size
over that at a tenth of it.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import probclust as pc
from benchmarks.harness import peak_megabytes

K, SMALL = 4, 500
SHORT = {"chains": 2, "warmup": 50, "draws": 100}
TOO_FAST = 13


def numbers(n, rng):
    return 3 * np.eye(K, 6)[rng.integers(K, size=n)] + rng.normal(size=(n, 6))


def frame(n, rng):
    return pd.DataFrame(numbers(n, rng), columns=list("abcdef"))


def mixed(n, rng):
    rows = frame(n, rng)
    rows["e"], rows["f"] = np.where(rows.a + rows.e > 1, "yes", "no"), rows.b + rows.f > 1
    return rows.assign(a=rows.a.mask(rng.random(n) < 0.05))


def counts(n, rng):
    return rng.poisson(np.exp(numbers(n, rng).round() / 2))


def answers(n, rng):
    own = (rng.dirichlet(np.full(K, 0.2), n).cumsum(axis=1)[:, None] < rng.random((n, 20, 1))).sum(axis=2)
    return np.where(rng.random(own.shape) < 0.8, own, rng.integers(K, size=own.shape))


def documents(n, rng):
    topics = rng.dirichlet(np.full(K, 0.2), n).cumsum(axis=1)[:, None] < rng.random((n, 40, 1))
    words = topics.sum(axis=2) * 250 + rng.zipf(1.3, (n, 40)) % 250
    return sparse.csr_array((np.ones(words.size), (np.arange(n).repeat(40), words.ravel())), (n, 250 * K))


def edges(n, rng):
    one = rng.integers(n, size=6 * n)
    other = np.where(
        rng.random(6 * n) < 0.85, one + K * rng.integers(n // K, size=6 * n), rng.integers(n, size=6 * n)
    )
    return pd.DataFrame({"source": one, "target": other % n})


def image(n, rng):
    side = np.arange(int(n**0.5))
    return (side[:, None] // 11 + side // 11) % K + rng.normal(0, 0.4, (len(side), len(side)))


def engines(name, model, data, large, sampled, *kinds):
    made = {"EM": pc.EM(), "VI": pc.VI(), "BP": pc.BP(), "Gibbs": pc.Gibbs(**SHORT), "NUTS": pc.NUTS(**SHORT)}
    sizes = {"Gibbs": sampled, "NUTS": 2 * SMALL}
    return {f"{name} {kind}": (model, made[kind], data, sizes.get(kind, large)) for kind in kinds}


ALL = "EM", "VI", "Gibbs", "NUTS"
FITS = {
    **engines("GMM", pc.GMM, numbers, 50_000, 5000, *ALL),
    **engines("GMM-frame", pc.GMM, frame, 50_000, 0, "EM"),
    **engines("KMeans", pc.KMeans, numbers, 100_000, 0, "EM"),
    **engines("KMeans-frame", pc.KMeans, frame, 100_000, 0, "EM"),
    **engines("Auto-frame", lambda k: pc.Mixture(pc.Auto(), k), mixed, 20_000, 2000, *ALL),
    **engines("Poisson", lambda k: pc.Mixture(pc.Poisson(), k), counts, 50_000, 5000, *ALL),
    **engines("StudentT", lambda k: pc.Mixture(pc.StudentT(), k), numbers, 20_000, 0, "EM"),
    **engines(
        "DP", lambda k: pc.DirichletProcess(pc.Gaussian(), max_k=2 * k), numbers, 10_000, 1000, "VI", "Gibbs"
    ),
    **engines("LDA", pc.LDA, documents, 5000, 1000, "BP", "EM", "VI", "Gibbs"),
    **engines(
        "Membership",
        lambda k: pc.MixedMembership(pc.Categorical(), k),
        answers,
        2000,
        1000,
        "BP",
        "EM",
        "VI",
        "Gibbs",
    ),
    **engines("SBM", pc.SBM, edges, 5000, 2000, "BP", "EM", "VI", "Gibbs"),
    **engines("MMSB", pc.MMSB, edges, 2000, 2000, "BP", "EM", "VI", "Gibbs"),
    **engines("Potts", lambda k: pc.Potts(pc.Gaussian(), k), image, 50_000, 50_000, "EM", "VI", "Gibbs"),
    **{
        name: (getattr(pc.classical, name), None, numbers, 20_000)
        for name in ("KMedoids", "FuzzyCMeans", "SOM", "Archetypes")
    },
}
COMMANDS = {
    "cluster": (mixed, 10_000, ["--k", "3-4", "--covariance", "full", "--save", "model", "--out", "out.csv"]),
    "predict": (mixed, 100_000, ["--out", "out.csv"]),
    "topics": (documents, 2000, ["--k", str(K), "--out", "out.csv"]),
    "blocks": (edges, 3000, ["--k", str(K), "--out", "out.csv"]),
    "segment": (image, 100_000, ["--k", str(K), "--out", "out"]),
}


def seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def time_fit(name, folder):
    """For each call, its cold and warm seconds at each size. The dearest are timed under the first engine
    only."""
    make, engine, make_data, large = FITS[name]
    first = (
        next(other for other in FITS if other.split()[0] == name.split()[0]) == name and "frame" not in name
    )

    def calls_on(n):
        data, fits = make_data(n, np.random.default_rng(n)), []
        count = () if make_data is edges else (1 if make_data is image else n,)
        return {
            "fit": lambda: fits.append(fit := pc.fit(make(K), data, engine)) or fit.labels,
            "predict": lambda: fits[0].predict(data),
            "log_density": lambda: fits[0].log_density(data),
            "sample": lambda: fits[0].sample(*count),
            "save": lambda: fits[-1].save(Path(folder, "fit")),
            "select": lambda: pc.select(make, data, engine=engine, k=[K - 1, K], folds=2),
            "ppc": lambda: pc.ppc(fits[0], replicates=20),
        }

    times = {}
    for calls in map(calls_on, (SMALL, large, 10 * large)):
        for call, function in list(calls.items())[: None if first else -2]:
            try:
                cold = seconds(function)
            except (pc.InputError, AttributeError):
                if call == "fit":
                    raise
                continue
            times.setdefault(call, []).append((cold, seconds(function) if cold < 30 else float("nan")))
    return times


def time_command(name, folder):
    """Cold is with an empty compilation cache."""
    make_data, large, options = COMMANDS[name]

    def run(*arguments):
        own = os.environ | {"XDG_CACHE_HOME": folder}
        subprocess.run(
            [sys.executable, "-m", "probclust.cli", *arguments], cwd=folder, env=own, check=True, stdout=-3
        )

    times = []
    for n in (SMALL, large, 10 * large):
        data, path = (
            make_data(n, np.random.default_rng(n)),
            Path(folder, "data.tif" if name == "segment" else "data.csv"),
        )
        if name == "segment":
            import tifffile

            tifffile.imwrite(path, data.astype(np.float32))
        elif name == "topics":
            words = np.array(
                ["w" + "".join(chr(97 + int(digit)) for digit in str(one)) for one in range(250 * K)]
            )
            texts = [" ".join(words[own]) for own in np.split(data.indices, data.indptr[1:-1])]
            pd.DataFrame({"text": texts}).to_csv(path, index=False)
        else:
            data.to_csv(path, index=False)
        if name == "predict" and n == SMALL:
            run("cluster", path, *COMMANDS["cluster"][2])
        arguments = [name, *["model"] * (name == "predict"), path, *options]
        times.append([seconds(lambda: run(*arguments)) for _ in range(2)])  # noqa: B023
    return {"command": times}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"beginnings of: {', '.join([*FITS, *COMMANDS])}")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if name := arguments.child:
        with tempfile.TemporaryDirectory() as folder:
            times = (time_fit if name in FITS else time_command)(name, folder)
        print(json.dumps([times, peak_megabytes() if name in FITS else None]))
        return
    print(
        "| case | call | large | cold s: small, large, 10 x | warm s | growth | peak MB |\n"
        + "| --- " * 7
        + "|"
    )
    for name in (own for own in [*FITS, *COMMANDS] if own.startswith(tuple(arguments.names) or "")):
        command = [sys.executable, "-Wignore", "-m", "benchmarks.growth", "--child", name]
        found, peak = json.loads(
            subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1]
        )
        large = FITS[name][3] if name in FITS else COMMANDS[name][1]
        for call, times in found.items():
            cold, warm = (", ".join(f"{one:.3f}" for one in own) for own in zip(*times, strict=True))
            growth = np.nanmin(times[-1]) / np.nanmin(times[-2]) if len(times) == 3 else np.nan
            flag = " !" * bool(growth > TOO_FAST and min(times[-1]) > 0.1)
            print(
                f"| {name} | {call} | {large:,} | {cold} | {warm} | {growth:.1f}{flag} | {peak or 0:.0f} |",
                flush=True,
            )


main()
