from pathlib import Path

import pytest

from benchmarks.soak import soak


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="reads /proc")
async def test_threads_and_open_files_level_off(tmp_path):
    early, *_, late = await soak(tmp_path, turns=120, samples=3)
    assert late.threads <= early.threads
    assert late.files <= early.files
