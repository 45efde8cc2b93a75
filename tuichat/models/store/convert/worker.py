"""The child process that converts a checkpoint and checks the result. Only it imports torch for this."""

from pathlib import Path
from typing import Any

from filelock import FileLock

from tuichat import paths
from tuichat.engines.checkpoint import applied_adapter
from tuichat.engines.hardware import thread_count
from tuichat.language.errors import ModelError
from tuichat.language.events import Progress
from tuichat.models.store.child import Report, child_main
from tuichat.models.store.convert.cache import gguf_path, refusal_path
from tuichat.text import brief


def convert(task: Any, report: Report) -> str | None:
    """Returns why there is no GGUF, if there is none."""
    folder = Path(task["folder"])
    adapter = applied_adapter(folder, task["adapter"] and Path(task["adapter"]))
    target = gguf_path(folder, adapter, task["bits"])
    report(Progress(f"Converting {task['name']} for llama.cpp, once"))
    try:
        with FileLock(paths.private_folder(target.parent) / "lock"):
            if not target.exists():  # another instance may have made it during the wait
                _convert(folder, adapter, task["bits"], target, task["name"], report)
    except OSError as error:
        return f"{error.strerror or error} in {target.parent}; TUICHAT_CACHE moves that folder"
    except Exception as error:
        return brief(error)
    return None


def _convert(folder: Path, adapter: Path | None, bits: int, target: Path, name: str, report: Report) -> None:
    import torch

    from tuichat.engines.transformers_loading import is_out_of_memory, load_config, load_model
    from tuichat.engines.transformers_tokenizer import CheckpointVocabulary
    from tuichat.models.store.convert.verify import verify
    from tuichat.models.store.convert.writer import check_layers, write_gguf

    torch.set_num_threads(thread_count())
    for stale in [*target.parent.glob("*.gguf"), *target.parent.glob("*.refused")]:
        if not stale.name.startswith(target.name.partition(".")[0]):
            stale.unlink()
    partial = target.with_name("partial")
    text = f"Converting {name} for llama.cpp, once"
    try:
        check_layers(config := load_config(folder))
        words = CheckpointVocabulary(folder, config, adapter)
        model = load_model(folder, config, "auto", adapter=adapter)  # its weights stay mapped from their file
        write_gguf(model, words, partial, lambda done, of: report(Progress(text, done, of, "bytes")), bits)
        report(Progress(f"Checking the converted {name} against transformers"))
        verify(model, words, partial)
        if gguf_path(folder, adapter, bits) != target:
            raise ModelError("the checkpoint changed meanwhile")
        partial.replace(target)
    except Exception as error:
        if not isinstance(error, OSError) and not is_out_of_memory(error):  # those may be transient
            paths.leave_marker(refusal_path(target), brief(error))
        raise
    finally:
        partial.unlink(missing_ok=True)


if __name__ == "__main__":
    child_main(convert)
