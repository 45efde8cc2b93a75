"""A real llama-server on loopback."""

import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress

PROGRAM = shutil.which("llama-server")


@contextmanager
def llama_server(model, log, options):
    """Gives its URL, once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [PROGRAM, "-m", model, "--port", str(port), *options.split()]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            while True:
                with suppress(OSError), direct.open(f"http://127.0.0.1:{port}/health", timeout=5):
                    break
                if server.poll() is not None:
                    raise RuntimeError(f"llama-server did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()
