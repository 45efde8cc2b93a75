"""Measures `tuichat train` on public data: what a trained bot gets right, and how fast it is trained."""

import argparse
import asyncio
from pathlib import Path

from benchmarks.training import suite
from tuichat.training.recipe import DEFAULT_BASE

parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
option = parser.add_argument
option("work", choices=[*suite.TASKS, "speed"])
option("--data", type=Path, required=True, metavar="FOLDER", help="holds the labelled sets")
option("--base", default=DEFAULT_BASE)
option("--epochs", type=int)
option("--cases", type=int, action="append", help="of each SNIPS intent, to train on; by default 300")
option("--rival", action="append", default=[], nargs=2, metavar=("MODEL", "ROWS"), help="shown examples")
option("--rows", type=int, default=48, help="that are timed")
options = parser.parse_args()
if options.work == "speed":
    from benchmarks.training import speed

    asyncio.run(speed.main(options.data, options.base, options.rows))
else:
    rivals = [(model, int(rows)) for model, rows in options.rival]
    for task in suite.TASKS[options.work](options.data, options.cases or [300]):
        asyncio.run(suite.measure(task, options.base, options.epochs, rivals))
