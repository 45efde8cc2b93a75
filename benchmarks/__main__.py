"""Compares tuichat with the bare engine and with its peers, on the CPU: in speed, or in right answers."""

import argparse
import asyncio
import os
from pathlib import Path

from benchmarks.accuracy import contenders, sets, votes
from benchmarks.accuracy import suite as accuracy
from benchmarks.speed.rows import RACES

TIMED = (*RACES, "host", "reflect", "ahead", "vote", "busy", "serve", "hybrid", "memory", "screen")
SMOLLM, GRANITE = "HuggingFaceTB/SmolLM2-360M-Instruct", "ibm-granite/granite-4.0-350m"
DATA = Path(__file__).parents[2] / "shared" / "data" / "labelled"


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def parsed() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make benchmark ARGS=", description=__doc__)
    option = parser.add_argument
    rows = [*TIMED, "accuracy", "voting", "examples", "tools"]
    option("--only", action="append", choices=rows, help="by default, all timed")
    option("--model", action="append", help="a hub checkpoint; for accuracy, a GGUF file will do too")
    option("--threads", type=positive, help="by default, one for each core")
    option = parser.add_argument_group("speed").add_argument
    option("--runs", type=positive, default=3, help="of which the median counts")
    option("--scale", type=float, default=1, help="shrinks or grows the replies")
    option("--cpu-time", action="store_true", help="races by CPU time: for a busy machine, with --threads 1")
    option = parser.add_argument_group("accuracy").add_argument
    option("--data", type=Path, default=DATA, metavar="FOLDER", help="holds the labelled sets")
    option("--set", action="append", choices=sets.SETS, help="by default, all")
    option("--contender", action="append", choices=contenders.NAMES, help="by default, all")
    option("--form", action="append", choices=["null", "talk", "own"], help="of a tool call; by default, all")
    option("--split", choices=sets.SPLITS, default="test", help="read replies on tune; report on test")
    option("--rows", type=positive, default=60, help="of each set, at most")
    option(
        "--show", choices=["lost", "all"], help="print the replies on the rows that tuichat loses, or on all"
    )
    return parser.parse_args()


def main() -> None:
    options = parsed()
    if options.threads:
        os.environ["OMP_NUM_THREADS"] = str(options.threads)
    only = options.only or list(TIMED)
    if "accuracy" in only:
        rows = {
            name: sets.load(name, options.data, options.split)[: options.rows]
            for name in options.set or sets.SETS
        }
        names = [name for name in contenders.NAMES if name in (options.contender or contenders.NAMES)]
        print(
            f"The {options.split} rows, greedy. Slots are scored by F1, the rest by the share that is right."
        )
        asyncio.run(accuracy.main(options.model or [SMOLLM, GRANITE], rows, names, options.show))
    if "voting" in only:
        stories = sets.load("stories", options.data, options.split)[: options.rows]
        asyncio.run(votes.main(options.model or [GRANITE], stories, bool(options.show)))
    if "examples" in only:
        from benchmarks.examples import suite as examples

        asyncio.run(examples.main(options.model or [GRANITE], options.data, options.split, options.rows))
    if "tools" in only:
        from benchmarks.tool_use import suite as tool_use

        models = options.model or [GRANITE]
        tasks = tool_use.tasks(options.data, options.split, options.rows)
        asyncio.run(tool_use.main(models, tasks, options.form or list(tool_use.FORMS), bool(options.show)))
    if timed := [row for row in only if row in TIMED]:
        from benchmarks.speed import suite as speed  # it loads the whole app

        for model in options.model or [SMOLLM]:
            speed.main(timed, model, options.runs, options.scale, options.cpu_time)


main()
