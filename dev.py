"""Set up an environment in this folder, with nothing but Python, and run a task in it."""

import argparse
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).parent
ENVIRONMENT = ROOT / ".venv-{}.{}".format(*sys.version_info)
INTERPRETER = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
# These pin old versions of their dependencies, but run with current ones.
LOOSE_PEERS = ["adelie", "python-glmnet"]
PYTHON = (3, 15)
# The last for which every peer has a build. There jaxlasso runs from this folder, uninstalled.
PEERS_PYTHON = (3, 12)
WITH_PEERS = ["-r", "pyproject.toml", "--extra", "notebook", "--group", "benchmark"]
TYPE_CHECK = ["pyrefly", "check", "--python-interpreter-path", str(INTERPRETER)]

# Task: what to install, and the modules to run. Further arguments go to the last of them.
TASKS = {
    "example": (["-e", "."], [["examples.diabetes"]]),
    "test": (["-e", ".[notebook]", "--group", "test"], [["pytest", "-q", "-n", "auto"]]),
    "lint": (
        ["-e", ".[notebook]", "--group", "lint"],
        [["ruff", "check"], ["ruff", "format", "--check"], TYPE_CHECK],
    ),
    "docs": (["-e", ".", "--group", "docs"], [["mkdocs", "build", "--strict", "--quiet"]]),
    "benchmark": (WITH_PEERS, [["benchmarks"]]),
    "resources": (WITH_PEERS, [["benchmarks.resources"]]),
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
    requirements, commands = TASKS[options.task]
    if requirements is WITH_PEERS:
        if sys.version_info[:2] != PEERS_PYTHON:
            parser.error("the peers need Python {}.{}".format(*PEERS_PYTHON))
    elif sys.version_info < PYTHON:
        parser.error("jaxlasso needs Python {}.{} or later".format(*PYTHON))

    def run(*command):
        if status := subprocess.call([INTERPRETER, "-m", *command], cwd=ROOT):
            sys.exit(status)

    if not ENVIRONMENT.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    run("pip", "install", "--quiet", "uv")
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
