"""A stand-in for the Hugging Face hub, on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class MockHub(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}
        self.details = {}
        self.sizes = {}  # what it says that a file of this name takes
        self.gated = set()
        self.requests = []
        self.silent = False  # accepts a request and never answers
        self.stalls = None  # the file that stops half way
        self.client_left = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, repo, files, parameters=None):
        """`files` is a folder, or each name's bytes. A branch is added as owner/repo@branch."""
        self.repos[repo] = (
            files if isinstance(files, dict) else {f.name: f.read_bytes() for f in files.iterdir()}
        )
        self.details[repo] = {}
        if parameters:
            self.details[repo]["safetensors"] = {"parameters": {"BF16": parameters}, "total": parameters}

    @property
    def downloaded(self):
        return [
            path.split("/", 5)[5] for method, path in self.requests if method == "GET" and "/resolve/" in path
        ]

    def stop(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append((self.command, path))
        parts = path.removeprefix("/api/models").split("/", 5)
        revision = parts[4] if len(parts) > 4 else "main"
        repo = "/".join(parts[1:3]) + ("" if revision == "main" else f"@{revision}")
        if hub.silent:
            self.rfile.read(1)
        elif repo not in hub.repos:
            self.reply(401, b"", {"X-Error-Code": "RepoNotFound"})
        elif path.startswith("/api/"):
            files = [
                {"rfilename": name, "size": hub.sizes.get(name, len(data))}
                for name, data in hub.repos[repo].items()
            ]
            self.reply(200, json.dumps({"id": repo, "siblings": files, **hub.details[repo]}).encode(), {})
        elif repo in hub.gated:
            self.reply(403, b"", {"X-Error-Code": "GatedRepo"})
        else:
            data = hub.repos[repo][parts[5]]
            commit = hashlib.sha1(revision.encode()).hexdigest()
            headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(data).hexdigest()}"'}
            self.reply(200, data, headers, stall=parts[5] == hub.stalls)

    do_HEAD = do_GET

    def reply(self, status, body, headers, stall=False):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        if not stall:
            self.wfile.write(body)
            return
        try:
            self.wfile.write(body[: len(body) // 2])
            self.rfile.read(1)
        except ConnectionError:
            pass
        self.server.client_left.set()

    def log_message(self, *arguments):
        pass
