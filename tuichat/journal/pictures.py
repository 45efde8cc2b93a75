"""The history keeps each picture once, however many turns, tool calls and conversations have it.

In a stored body of JSON, a `Picture`'s address has `#` and its digest in place of its bytes.
"""

import hashlib
import re
from base64 import b64decode, b64encode

from tuichat.journal.database import Database

_WHOLE = re.compile(r'("data:image/\w+;base64,)([A-Za-z0-9+/]++={0,2})"')
_STORED = re.compile(r'("data:image/\w+;base64,)#([0-9a-f]{64})"')


def put_aside(body: str, database: Database, conversation: str) -> str:
    """Stores the pictures in `body`, and returns it without them."""

    def stored(found: re.Match[str]) -> str:
        content = b"" if len(found[2]) % 4 else b64decode(found[2])
        digest = hashlib.sha256(content).hexdigest()
        if not content or digest not in body:  # it is somebody's text, and no `Picture`
            return found[0]
        database.rows("INSERT OR IGNORE INTO pictures VALUES (?, ?)", digest, content)
        database.rows("INSERT OR IGNORE INTO picture_uses VALUES (?, ?)", conversation, digest)
        return f'{found[1]}#{digest}"'

    return _WHOLE.sub(stored, body)


def put_back(body: str, database: Database, conversation: str) -> str:
    """Only the conversation's own pictures, so that no text can name another's."""

    def whole(found: re.Match[str]) -> str:
        query = """SELECT body FROM picture_uses LEFT JOIN pictures USING (digest)
            WHERE conversation = ? AND digest = ?"""
        for (content,) in database.rows(query, conversation, found[2]):
            if content is None or hashlib.sha256(content).hexdigest() != found[2]:
                raise ValueError("a picture is missing or changed")
            return f'{found[1]}{b64encode(content).decode()}"'
        return found[0]

    return _STORED.sub(whole, body)
