"""Runs each benchmark that has no result for today's code, and writes the results into the manual.

Stop it at any time: the next run goes on from there. Timings come last, and need an otherwise idle machine.
"""

import argparse
import sys
from collections import Counter

from benchmarks.scoreboard import NAMES, pages, running
from tfrl.cli.parsing import assignments

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(NAMES)} (default: all)")
parser.add_argument("--only", action="append", default=[], metavar="KEY=VALUE", help="only such cases, as in seed=1")
parser.add_argument("--check", action="store_true", help="run nothing, and fail if any case has no current result")
options = parser.parse_args()
if unknown := set(options.names) - set(NAMES):
    parser.error(f"no benchmark {', '.join(unknown)}; choose from {', '.join(NAMES)}")
left = running.due(options.names or NAMES, assignments(options.only, "--only"))
if not options.check:
    if changes := running.uncommitted(left):
        sys.exit(f"A result names the commit that it measured. Commit these first:\n{changes}")
    left = running.run(left)
    if not left:
        pages.write()
counts = Counter(one.name for one in left)
sys.exit("\n".join(f"{name}: {count} without a current result" for name, count in counts.items()) or 0)
