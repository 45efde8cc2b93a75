"""A real llama-server and a real Ollama, each on a loopback port of its own."""

import os
import shutil
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress

LLAMA_SERVER = shutil.which("llama-server")
OLLAMA = shutil.which("ollama")

# Ollama reads no Jinja. Like the templates of its library, this one leaves a last assistant message open.
CHATML = """{{- range $i, $_ := .Messages }}{{- $last := eq (len (slice $.Messages $i)) 1 -}}
<|im_start|>{{ .Role }}
{{ .Content }}{{ if not (and $last (eq .Role "assistant")) }}<|im_end|>
{{ if $last }}<|im_start|>assistant
{{ end }}{{ end }}{{ end }}"""


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def _running(command, health, log, environment=None):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    options = {"env": environment, "start_new_session": True}  # Ollama runs each model in a child
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, **options) as server,
    ):
        try:
            while True:
                with suppress(OSError), direct.open(health, timeout=5):
                    break
                if server.poll() is not None:
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.1)
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


@contextmanager
def llama_server(model, log, options):
    """Gives its URL, once it is ready."""
    port = _free_port()
    command = [LLAMA_SERVER, "-m", model, "--port", str(port), *options.split()]
    with _running(command, f"http://127.0.0.1:{port}/health", log):
        yield f"http://127.0.0.1:{port}/v1"


@contextmanager
def ollama(folder, models):
    """Gives its URL. `models` has a GGUF, a template and a context for each name. All stays in `folder`."""
    host = f"127.0.0.1:{_free_port()}"
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "OLLAMA_HOST": host,
        "OLLAMA_MODELS": str(folder / "models"),
        "OLLAMA_NO_CLOUD": "1",
    }
    with _running([OLLAMA, "serve"], f"http://{host}/api/version", folder / "log", environment):
        for name, (path, template, context) in models.items():
            lines = [f"FROM {path}", f'TEMPLATE """{template}"""', f"PARAMETER num_ctx {context}"]
            (folder / "Modelfile").write_text("\n".join([*lines, "PARAMETER num_thread 1"]))
            subprocess.run(
                [OLLAMA, "create", name], env=environment, cwd=folder, check=True, capture_output=True
            )
        yield f"http://{host}/v1"
