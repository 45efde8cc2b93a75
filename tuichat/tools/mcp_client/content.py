"""A server's result, as bounded plain text."""

import json

from mcp import types

from tuichat.tools.mcp_client.redaction import Redactor

MAX_RESULT = 20_000  # characters


def text_of(result: types.CallToolResult, redact: Redactor) -> str:
    parts = [_part(block) for block in result.content]
    if result.structured_content is not None and not parts:  # else it only repeats them
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    text = redact("\n".join(parts))  # before the cut, which could leave half a secret
    extra = len(text) - MAX_RESULT
    return f"{text[:MAX_RESULT]}\n[{extra:,} more characters are left out]" if extra > 0 else text


def _part(block: types.ContentBlock) -> str:
    match block:
        case (
            types.TextContent(text=text)
            | types.EmbeddedResource(resource=types.TextResourceContents(text=text))
        ):
            return text
        case types.ResourceLink():
            return f"[a link to {block.name}: {block.uri}]"
        case types.EmbeddedResource():
            return f"[a binary file, which is left out: {block.resource.uri}]"
    return f"[{block.mime_type} data, which is left out]"
