"""A server's answers: mended so that the SDK takes them, and read as bounded plain text."""

import json
from contextlib import suppress
from typing import Any

from mcp import types

from tuichat.tools.mcp_client.redaction import Redactor

MAX_RESULT = 20_000  # characters


async def mended(message: Any, call_next: Any) -> Any:
    """Middleware. The SDK refuses a whole answer for one part that is off the protocol."""
    answer = await call_next(message)
    match message.method, answer:
        case "tools/list", {"tools": list(tools)}:
            named = (tool for tool in tools if isinstance(tool, dict) and isinstance(tool.get("name"), str))
            return answer | {"tools": list(map(_wrapped, named))}
        case "tools/call", {"structuredContent": data, **rest} if data is not None:
            if isinstance(blocks := rest.get("content") or [], list) and not _repeats(data, blocks):
                blocks = [*blocks, {"type": "text", "text": json.dumps(data, ensure_ascii=False)}]
            return rest | {"content": blocks}
    return answer


def _wrapped(tool: dict[str, Any]) -> dict[str, Any]:
    """The tool as written goes in `_meta`. The SDK needs only the parameters, some of which are headers."""
    parameters = {}
    with suppress(KeyError, TypeError, AttributeError):
        parameters = {
            key: one for key, one in tool["inputSchema"]["properties"].items() if isinstance(one, dict)
        }
    return {"name": tool["name"], "inputSchema": {"type": "object", "properties": parameters}, "_meta": tool}


def _repeats(data: Any, blocks: list[Any]) -> bool:
    """Whether the blocks hold just that data, bare or under the key that the SDKs wrap a plain value in."""
    texts = [block.get("text") for block in blocks if isinstance(block, dict)]
    forms: list[Any] = [blocks, texts]
    with suppress(ValueError, TypeError, RecursionError):
        forms.append([json.loads(text) for text in texts])  # type: ignore[arg-type]
    forms += [form[0] for form in forms if len(form) == 1]
    return bool(blocks) and any(data in (form, {"result": form}, {"content": form}) for form in forms)


def text_of(result: types.CallToolResult, redact: Redactor) -> str:
    text = redact("\n".join(map(_part, result.content)))  # before the cut, which could leave half a secret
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
