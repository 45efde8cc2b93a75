"""A small MediaWiki on loopback. Its replies have the form of those of MediaWiki 1.39 with TextExtracts."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

FILLER = "Radio waves are reflected by most solid objects, and best by metal. " * 12
PAGES = {
    "Radar": "Radar is a system that uses radio waves to find objects.\n\n\n== Principle ==\n"
    f"{FILLER}\n\n\n== History ==\nThe first practical radar was invented by Robert Watson-Watt in 1935.",
    "Basketball": "Basketball is a team sport.\n\n\n== History ==\nJames Naismith invented it in 1891.",
    "Mercury (element)": "Mercury is a chemical element with the symbol Hg.",
    "Mercury (planet)": "Mercury is the planet nearest the Sun. One orbit takes 88 days.",
}
REDIRECTS = {"Quicksilver": "Mercury (element)"}
AMBIGUOUS = {"Mercury": ["Mercury (planet)", "Mercury (element)"], "Hoops": ["Hula hoop", "Basketball"]}


class Wiki(ThreadingHTTPServer):
    """Set `fault` to an HTTP status, to "stall", or to the bytes of a reply.

    Each of `waits` is the Retry-After of one 429, which come first.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.api_url = f"{self.url}/api.php"
        self.pages = dict(PAGES)
        self.fault = None
        self.waits = []
        self.has_extracts = True
        self.requests = []  # the parameters and headers of each
        self.closing = threading.Event()

    def handle_error(self, request, client_address):
        """A client that hangs up is part of the tests."""

    def query(self, asked):
        if asked.get("list") == "search":
            return self._search(asked["srsearch"].lower(), asked)
        return self._page(asked["titles"], asked)

    def _titles(self):
        return [*self.pages, *REDIRECTS, *AMBIGUOUS]

    def _texts(self):
        lists = {title: f"{title} may refer to: {', '.join(names)}" for title, names in AMBIGUOUS.items()}
        return lists | self.pages

    def _search(self, term, asked):
        texts = self._texts() if asked.get("srwhat") == "text" else {title: title for title in self._titles()}
        hits = [{"ns": 0, "title": title} for title, text in texts.items() if term in text.lower()]
        return {"searchinfo": {"totalhits": len(hits)}, "search": hits[: int(asked["srlimit"])]}

    def _page(self, title, asked):
        if title in REDIRECTS and "redirects" in asked:
            target = REDIRECTS[title]
            return self._page(target, asked) | {"redirects": [{"from": title, "to": target}]}
        if title not in self._titles():
            return {"pages": {"-1": {"ns": 0, "title": title, "missing": ""}}}
        page = {"pageid": self._titles().index(title) + 1, "ns": 0, "title": title}
        wanted = asked["prop"].split("|")
        if "info" in wanted and asked.get("inprop") == "url":
            page["fullurl"] = f"{self.url}/index.php/{title.replace(' ', '_')}"
        if "pageprops" in wanted and title in AMBIGUOUS:
            page["pageprops"] = {"disambiguation": ""}
        if "extracts" in wanted and "explaintext" in asked and self.has_extracts:
            page["extract"] = self._texts().get(title, "")
        if "revisions" in wanted:
            links = "".join(f"<li><a>{name}</a></li>" for name in AMBIGUOUS.get(title, ()))
            page["revisions"] = [{"revid": 1, "parentid": 0, "*": f"<ul>{links}</ul>"}]
        return {"pages": {str(page["pageid"]): page}}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        asked, fault = dict(parse_qsl(urlsplit(self.path).query, True)), self.server.fault
        self.server.requests.append((asked, self.headers))
        if self.server.waits:
            self.send_response(429)
            self.send_header("Retry-After", self.server.waits.pop(0))
            self.send_header("Content-Length", "0")
            self.end_headers()
        elif fault == "stall":
            self.server.closing.wait()
        elif isinstance(fault, int):
            self.send_error(fault)
        else:
            body = fault or json.dumps({"batchcomplete": "", "query": self.server.query(asked)}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(name="wiki")
def running_wiki(monkeypatch):
    """While it runs, it is the wiki that the `wikipedia` tool asks."""
    with Wiki() as wiki:
        threading.Thread(target=wiki.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("TUICHAT_WIKIPEDIA_API_URL", wiki.api_url)
        monkeypatch.delenv("TUICHAT_WIKIPEDIA_CONTACT", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield wiki
        wiki.closing.set()
        wiki.shutdown()
