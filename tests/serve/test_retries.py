"""The property test of `serve`. SERVE_KILLS sets how many times a server is killed."""

import json
import os
import subprocess
import sys
from pathlib import Path

RUN = "import json, sys; from tests.serve import kills; print(json.dumps(kills.run(*sys.argv[1:])))"


def test_no_effect_runs_twice_and_no_answered_turn_is_lost(tmp_path):
    """In a process of its own, which has no threads and so can fork."""
    kills = os.environ.get("SERVE_KILLS", "20")
    command = [sys.executable, "-c", RUN, tmp_path, kills]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2])
    print(counts := json.loads(output))
    assert counts["effects"] > int(kills) and counts["edits"] and counts["409"]
