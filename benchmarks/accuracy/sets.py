"""The public labelled sets, as prompts with a schema and a way to score a reply.

| Set | File | From |
|---|---|---|
| slots | snips.jsonl | Coucke et al. 2018, sonos/nlu-benchmark: each utterance, with its `intent` joined on |
| arguments | bfcl-simple.jsonl | The Berkeley Function Calling Leaderboard, with `ground_truth` joined on |
| intents | banking77-test.csv | Casanueva et al. 2020, PolyAI-LDN/task-specific-datasets |
| numbers | svamp.jsonl | Patel et al. 2021, arkilpatel/SVAMP: the equation of each problem |

Text that rows share comes first in a prompt, so that it stays cached.
"""

import csv
import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.accuracy import scoring
from benchmarks.peers.jobs import Job, job

SPLITS = ("tune", "test")


@dataclass(frozen=True)
class Row:
    id: str
    job: Job
    answer: Any
    scorer: Callable[..., scoring.Score]  # of the answer and a reply
    group: str = ""  # the intent, where the set has them

    def score(self, text: str) -> scoring.Score:
        return self.scorer(self.answer, text=text)


def load(name: str, folder: Path, part: str) -> list[Row]:
    file, read = {**SETS, "stories": ("svamp.jsonl", _stories)}[name]
    if not (folder / file).is_file():
        raise SystemExit(f"{folder / file} is missing. Name the folder of labelled sets with --data FOLDER.")
    with (folder / file).open(encoding="utf-8-sig", newline="") as lines:
        return split(read(lines))[part]


def split(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """A quarter to tune on and the rest to report, in a fixed order in which the groups take turns."""
    seen: Counter[str] = Counter()
    turns = []
    for row in sorted(rows, key=lambda row: hashlib.sha256(row.id.encode()).digest()):
        seen[row.group] += 1
        turns.append((seen[row.group], row))
    ordered = [row for _, row in sorted(turns, key=lambda turn: turn[0])]
    return {"tune": ordered[: len(ordered) // 4], "test": ordered[len(ordered) // 4 :]}


def _slots(lines: Iterable[str]) -> Iterator[Row]:
    system, every = "You are a helpful assistant.", records(lines)
    for index, record in enumerate(every, 1):
        intent, parts = record["intent"], record["data"]
        alike = (part for other in every if other["intent"] == intent for part in other["data"])
        names = sorted({part["entity"] for part in alike if "entity" in part})
        schema = bfcl_schema({"type": "dict", "properties": {name: {"type": "string"} for name in names}})
        # Under this wording SmolLM2 starts with a lone "{" and a line feed, which a mask has to allow.
        message = (
            f"Slots: {', '.join(names)}.\n"
            "Give a JSON object of the slots that this message mentions, with values copied from it.\n"
            f"Message: {''.join(part['text'] for part in parts).strip()}"
        )
        answer = {part["entity"]: part["text"] for part in parts if "entity" in part}
        scorer = partial(scoring.slots, names=names)
        yield Row(f"snips-{index}", job(system, message, 192, schema), answer, scorer, intent)


def _arguments(lines: Iterable[str]) -> Iterator[Row]:
    system = "Give the function's arguments for the request. Reply with one JSON object only."
    for record in records(lines):
        [function], [[question]], [truth] = record["function"], record["question"], record["ground_truth"]
        schema = bfcl_schema(function["parameters"])
        message = "\n".join(
            [f"Function: {function['name']}", *_listed(schema), f"Request: {question['content']}"]
        )
        scorer = partial(scoring.arguments, names=list(schema["properties"]))
        yield Row(record["id"], job(system, message, 128, schema), truth[function["name"]], scorer)


def _intents(lines: Iterable[str]) -> Iterator[Row]:
    records = [(record["text"], scoring.plain_words(record["category"])) for record in csv.DictReader(lines)]
    labels = sorted({label for _, label in records})
    system = "\n".join(
        [
            "Intents:",
            *labels,
            "",
            "Reply with the one intent that fits the customer's message, and nothing else.",
        ]
    )
    scorer = partial(scoring.intent, labels=labels)
    for index, (message, label) in enumerate(records, 1):
        yield Row(
            f"banking77-{index}", job(system, message.strip(), 24, {"enum": labels}), label, scorer, label
        )


def _numbers(lines: Iterable[str]) -> Iterator[Row]:
    system = "Reply with the number alone."
    for record in records(lines):
        # From the story, models of this size get almost none right, so no mask could be seen to do worse.
        sums = re.sub(r"\.0\b", "", record["Equation"]).removeprefix("( ").removesuffix(" )")
        message = f"What is {sums}?"
        yield Row(
            record["ID"], job(system, message, 40, {"type": "integer"}), record["Answer"], scoring.number
        )


def _stories(lines: Iterable[str]) -> Iterator[Row]:
    """The problems themselves, for a bot that works them out with instructions of its own."""
    for record in records(lines):
        message = f"{record['Body'].rstrip('. ')}. {record['Question']}"
        yield Row(record["ID"], job("", message, 0, None), record["Answer"], scoring.number)


def records(lines: Iterable[str]) -> list[Any]:
    return [json.loads(line) for line in lines if line.strip()]


def bfcl_schema(source: dict[str, Any]) -> dict[str, Any]:
    """JSON Schema for BFCL's notation. It allows no unlisted key, so that no contender can invent one."""
    schema = {key: source[key] for key in ("description", "enum", "required") if key in source}
    if source["type"] != "any":
        schema["type"] = {"dict": "object", "float": "number", "tuple": "array"}.get(
            source["type"], source["type"]
        )
    if "items" in source:
        schema["items"] = bfcl_schema(source["items"])
    if "properties" in source:
        schema["properties"] = {name: bfcl_schema(one) for name, one in source["properties"].items()}
        schema["additionalProperties"] = False
    return schema


def _listed(schema: dict[str, Any], indent: str = "") -> Iterator[str]:
    """A line for each parameter, in half the tokens that its JSON takes."""
    for name, one in schema.get("properties", {}).items():
        item = one.get("items", one)
        kind = " or ".join(map(json.dumps, item.get("enum", ()))) or item.get("type", "any")
        kind = f"array of {kind}" if "items" in one else kind
        optional = "" if name in schema.get("required", ()) else ", optional"
        yield f"{indent}- {name} ({kind}{optional}): {one.get('description', '')}"
        yield from _listed(item, indent + "  ")


SETS = {
    "slots": ("snips.jsonl", _slots),
    "arguments": ("bfcl-simple.jsonl", _arguments),
    "intents": ("banking77-test.csv", _intents),
    "numbers": ("svamp.jsonl", _numbers),
}
