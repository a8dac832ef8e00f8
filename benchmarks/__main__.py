"""Race jaxlasso against its peers, at equal accuracy, and print the tables."""

import argparse
import logging
import warnings

import jax

from benchmarks import group_races, loss_races, races, report
from benchmarks.peers import PEERS, USUAL, installed

RACES = races.RACES | loss_races.RACES | group_races.RACES

parser = argparse.ArgumentParser(prog="python3.12 dev.py benchmark", description=__doc__)
parser.add_argument("races", nargs="*", help=f"any of {', '.join(RACES)} (default: all)")
parser.add_argument("--data", help="a folder of extra data sets, as .npz files")
parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu", help="where jaxlasso runs")
parser.add_argument("--large", action="store_true", help="use 10,000 x 50,000 and 1,000,000 x 500")
parser.add_argument("--only", default="", help="run only the cases whose name contains this")
parser.add_argument("--peers", nargs="*", choices=PEERS, default=USUAL, help="whom to race")
parser.add_argument("--seed", type=int, default=2027)
parser.add_argument("--chart", help="where to save a chart of the speed-ups")
options = parser.parse_args()
if unknown := set(options.races) - set(RACES):
    parser.error(f"no race is called {', '.join(unknown)}")

jax.config.update("jax_enable_x64", True)
warnings.simplefilter("ignore")
# adelie logs a traceback when it is stopped.
logging.disable()
setup = races.Setup(
    options.seed,
    options.data,
    options.device,
    options.only,
    options.large,
    installed(options.peers),
)
print(report.machine(options.device), report.HEADER, sep="\n\n")
rows = []
for name in options.races or RACES:
    for row in RACES[name](setup):
        rows.append(row)
        print(report.line(row), flush=True)
    jax.clear_caches()
print(f"\n{report.summary(rows)}")
if options.chart:
    report.chart(rows, options.chart)
