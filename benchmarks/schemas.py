"""How faithfully `schema(..., exact=True)` tells valid JSON from invalid, on public test sets.

    python benchmarks/schemas.py maskbench.jsonl JSON-Schema-Test-Suite/tests/draft2020-12

Each path is a MaskBench file (JSON Lines, or one schema as JSON), a file of the JSON Schema Test Suite, or a
folder of such files. It exits with 1 if any invalid instance was accepted.
"""

import argparse
import json
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tuichat.language.errors import ShapeError
from tuichat.language.shapes import schema


def cases(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    for file in sorted(path.glob("*.json*")) if path.is_dir() else [path]:
        text = file.read_text(encoding="utf-8-sig")
        if file.suffix.lower() == ".jsonl":
            found = [json.loads(line) for line in text.split("\n") if line.strip()]
        else:
            found = json.loads(text)
        for case in found if isinstance(found, list) else [found]:
            yield case.get("name") or f"{file.stem}: {case.get('description', '')}", case


def judge(case: dict[str, Any], counts: Counter[str], seconds: list[float]) -> list[str]:
    """What went wrong with one schema."""
    tests = case.get("tests", [])
    counts.update("valid" if test["valid"] else "invalid" for test in tests)
    started = time.perf_counter()
    try:
        shape = schema(case["schema"], exact=True)
    except ShapeError as error:
        counts["refused"] += 1
        counts["valid rejected"] += (lost := sum(test["valid"] for test in tests))
        return [f"refused: {error}"] if lost or not tests else []  # refusing the impossible is right
    seconds.append(time.perf_counter() - started)
    faults = []
    for test in tests:
        text = json.dumps(test["data"], ensure_ascii=False)
        if shape.accepts(text) != test["valid"]:
            fault = "valid rejected" if test["valid"] else "invalid accepted"
            counts[fault] += 1
            faults.append(f"{fault}: {text[:100]}")
    return faults


def report(path: Path, verbose: bool) -> bool:
    counts: Counter[str] = Counter()
    seconds: list[float] = []
    for name, case in cases(path):
        faults = judge(case, counts, seconds)
        counts.update(["schemas", "wrong" if faults else "right"])
        if faults and verbose:
            print(f"  {name}: {faults[0]}", file=sys.stderr)
    if not seconds:
        sys.exit(f"{path} holds no schema that could be used")
    print(path.name)
    right, total = counts["right"], counts["schemas"]
    print(f"  schemas fully right  {right} of {total} ({right / total:.1%})")
    print(f"  schemas refused      {counts['refused']}")
    print(f"  invalid accepted     {counts['invalid accepted']} of {counts['invalid']}")
    print(f"  valid rejected       {counts['valid rejected']} of {counts['valid']}")
    print(
        f"  time to compile      median {statistics.median(seconds) * 1000:.0f} ms, most {max(seconds):.1f} s"
    )
    return not counts["invalid accepted"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="name each schema that is not fully right"
    )
    arguments = parser.parse_args()
    for path in arguments.paths:
        if not path.exists():
            parser.error(f"{path} does not exist")
    sound = [report(path, arguments.verbose) for path in arguments.paths]
    sys.exit(0 if all(sound) else 1)


if __name__ == "__main__":
    main()
