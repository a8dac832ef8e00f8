"""Set up an environment in this folder, with nothing but Python, and run a task in it."""

import argparse
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).parent
# These pin old versions of their dependencies, but run with current ones.
LOOSE_PEERS = ["adelie", "python-glmnet"]

# Task: what to install, and the modules to run. Further arguments go to the last of them.
TASKS = {
    "example": (["-e", "."], [["examples.diabetes"]]),
    "test": (["-e", ".[notebook]", "--group", "test"], [["pytest", "-q", "-n", "auto"]]),
    "lint": (
        ["-e", ".[notebook]", "--group", "lint"],
        [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]],
    ),
    "docs": (["-e", ".", "--group", "docs"], [["mkdocs", "build", "--strict", "--quiet"]]),
    "benchmark": (["-e", ".[notebook]", "--group", "benchmark"], [["benchmarks"]]),
    "resources": (["-e", ".", "--group", "benchmark"], [["benchmarks.resources"]]),
    "rates": (["-e", "."], [["benchmarks.rates"]]),
    "loss-rates": (["-e", "."], [["benchmarks.loss_rates"]]),
    "zou": (["-e", "."], [["benchmarks.zou"]]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--also", action="append", default=[], help="another requirement to install"
    )
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if sys.version_info < (3, 11):  # noqa: UP036
        parser.error("jaxlasso needs Python 3.11 or later")

    folder = ROOT / ".venv-{}.{}".format(*sys.version_info)
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"

    def run(*command):
        if status := subprocess.call([python, "-m", *command], cwd=ROOT):
            sys.exit(status)

    if not folder.exists():
        venv.create(folder, with_pip=True)
    run("pip", "install", "--quiet", "uv")
    requirements, commands = TASKS[options.task]
    run("uv", "pip", "install", "--quiet", *requirements, *options.also)
    if options.task == "benchmark":
        run("uv", "pip", "install", "--quiet", "--no-deps", *LOOSE_PEERS)
    if options.task == "test":
        # Each worker has a core to itself.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for command in commands:
        run(*command, *(options.arguments if command is commands[-1] else []))


if __name__ == "__main__":
    main()
