"""An MCP server that misbehaves on request, which no SDK would let it. It starts in a few milliseconds."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

HERE = Path.cwd()
TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
TOOLS = [
    {
        "name": "echo",
        "description": "Says it back.",
        "inputSchema": TEXT,
        "annotations": {"readOnlyHint": True},
    },
    *({"name": name, "inputSchema": {"type": "object"}} for name in ("raw", "pid", "die", "hang", "fail")),
]


def note(line):
    with (HERE / "log").open("a") as log:
        print(line, file=log)


def call(name, arguments):
    note(f"{name} {json.dumps(arguments)}")
    settings = f"{dict(os.environ)} {sys.argv[1:]}"
    if name == "die":
        sys.exit(f"\x1b[2Jdying with {sys.argv[1:]}")
    if name == "hang":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        note(f"started {subprocess.Popen(['sleep', '100']).pid}")
        time.sleep(100)
    while name == "wait" and not (HERE / arguments["text"]).exists():
        time.sleep(0.01)
    if name == "raw":
        return arguments
    text = {"pid": str(os.getpid()), "fail": settings}.get(name, arguments.get("text", json.dumps(arguments)))
    return {"content": [{"type": "text", "text": text}], "isError": name == "fail"}


def answer(method, params):
    if method == "initialize":
        info = {"name": "test", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        own, at = HERE / "tools.json", int(params.get("cursor") or 0)
        tools = json.loads(own.read_text()) if own.exists() else TOOLS
        return {"tools": tools[at : at + 2]} | ({"nextCursor": str(at + 2)} if tools[at + 2 :] else {})
    return call(params["name"], params.get("arguments", {})) if method == "tools/call" else None


def respond(request):
    result = answer(request["method"], request.get("params") or {})
    body = {"error": {"code": -32601, "message": "No"}} if result is None else {"result": result}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}) + "\n", end="", flush=True)


if __name__ == "__main__":
    note(f"started {os.getpid()}")
    print(f"A banner, which is no JSON: {sys.argv[1:]}", flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        if (request.get("params") or {}).get("name") == "wait":  # for a file, while it answers others
            threading.Thread(target=respond, args=(request,), daemon=True).start()
        elif "id" in request:
            respond(request)
