import sys
from pathlib import Path

# `python -m` puts the current folder first on the path, and it may be a stranger's.
if sys.path and Path(sys.path[0]) == Path.cwd():
    del sys.path[0]

from tuichat.cli.main import main

main()
