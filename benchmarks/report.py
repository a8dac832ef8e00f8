"""Rows as Markdown tables, and as a chart."""

import collections
import importlib.metadata
import os
import platform

import jax
import numpy as np

HEADER = """| Job | Case | ms | First call, s | Fastest peer | ms | Speed-up | Other peers, ms |
|---|---|---|---|---|---|---|---|"""
_KINDS = ("small", "wide", "square", "tall", "real", "sparse")
_PACKAGES = [
    "jax",
    "numpy",
    "scipy",
    "scikit-learn",
    "celer",
    "skglm",
    "adelie",
    "python-glmnet",
    "statgpu",
    "jaxopt",
]


def machine(device):
    installed = {d.name.replace("_", "-"): d.version for d in importlib.metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in _PACKAGES if name in installed)
    hardware = f"{os.cpu_count()} cores, {jax.devices(device)[0].device_kind}"
    return f"{hardware}; Python {platform.python_version()}, {versions}"


def _milliseconds(result):
    value = result.seconds * 1e3
    return result.note or (f"{value:,.0f}" if value >= 100 else f"{value:.3g}")


def line(row):
    best = [row.peers[0].name, _milliseconds(row.peers[0])] if row.peers else ["none installed", ""]
    others = ", ".join(f"{peer.name} {_milliseconds(peer)}" for peer in row.peers[1:])
    first = "" if np.isnan(row.ours.first) else f"{row.ours.first:.2f}"
    cells = [row.job, row.case, _milliseconds(row.ours), first, *best, f"{row.speedup:.2f}", others]
    return "| " + " | ".join(cells) + " |"


def _by_job(rows):
    """Only cases that both sides finished have a ratio."""
    jobs = collections.defaultdict(list)
    for row in rows:
        if 0 < row.speedup < np.inf:
            jobs[row.job].append(row)
    return jobs


def _mean(rows):
    return np.exp(np.mean(np.log([row.speedup for row in rows])))


def summary(rows):
    lines = [["Job", "Mean", *_KINDS, "Worst", "Slower on"], ["---"] * (len(_KINDS) + 4)]
    for job, own in _by_job(rows).items():
        kinds = ([row for row in own if row.kind == kind] for kind in _KINDS)
        speedups = np.array([row.speedup for row in own])
        lines.append(
            [
                job,
                f"**{_mean(own):.2g}**",
                *(f"{_mean(kind):.2g}" if kind else "" for kind in kinds),
                f"{speedups.min():.2g}",
                f"{(speedups < 1).sum()} of {len(own)}",
            ]
        )
    return "\n".join("| " + " | ".join(cells) + " |" for cells in lines)


def chart(rows, path):
    import matplotlib.pyplot as plt

    jobs = _by_job(rows)
    figure, ax = plt.subplots(figsize=(8, 1 + 0.3 * len(jobs)), layout="constrained")
    for kind in _KINDS:
        points = [
            (r.speedup, i) for i, own in enumerate(jobs.values()) for r in own if r.kind == kind
        ]
        ax.scatter(*np.reshape(points, (-1, 2)).T, s=16, alpha=0.7, label=kind)
    ax.scatter(
        [*map(_mean, jobs.values())], range(len(jobs)), marker="|", s=200, c="k", label="mean"
    )
    ax.axvline(1, color="0.3", linewidth=0.8)
    ax.set(xscale="log", xlabel="times as fast as the fastest peer", ylim=(len(jobs) - 0.5, -0.5))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.set_yticks(range(len(jobs)), list(jobs))
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=110)
