"""The `tuichat` command, on a model whose script is given as JSON in place of its name."""

import json

from tuichat.cli.main import main
from tuichat.models import pool
from tuichat.testing import ScriptedModel


async def open_scripted(name, options, on_progress):
    script = json.loads(name)
    model = ScriptedModel(script, **{key: script.pop(key) for key in ("delay", "context") if key in script})
    model.concurrency = 4
    return model


if __name__ == "__main__":
    pool.open_model = open_scripted
    main()
