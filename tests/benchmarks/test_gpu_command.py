import os
import re
import subprocess
import sys

import pytest

from tuichat.installation import CHECKOUT


@pytest.mark.slow
def test_the_gpu_benchmark_runs_on_a_cpu_with_no_download(tmp_path):
    pytest.importorskip("llama_cpp")
    command = [sys.executable, "-m", "benchmarks.gpu", "--device", "cpu", "--tiny"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "TUICHAT_CACHE": str(tmp_path)}
    done = subprocess.run(command, cwd=CHECKOUT, env=offline, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    rows = [line for line in done.stdout.splitlines() if line.endswith("x")]
    ratios = {row.split("  ")[0]: len(re.findall(r" [1-9]\d*\.\d +\d+\.\d\dx", row)) for row in rows}
    engines = dict.fromkeys(["generate on cpu", "transformers on cpu", "llama.cpp on cpu"], 4)
    assert ratios == engines | {"A plain peft loop": 2, "tuichat": 2}
    assert not list(tmp_path.rglob("*.gguf"))
