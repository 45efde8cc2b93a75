import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The peers' own files run in other environments.
FILES = [
    file
    for file in sorted((ROOT / "benchmarks").rglob("*.py"))
    if file.stem not in ("__main__", "__init__") and file.parent.name != "peers"
]


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_a_benchmark_finds_the_names_that_it_uses(file):
    pytest.importorskip("llama_cpp")
    module = importlib.import_module(".".join(file.relative_to(ROOT).with_suffix("").parts))
    assert module.__doc__
