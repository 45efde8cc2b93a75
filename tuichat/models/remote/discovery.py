"""Asks a server what it is, how large its context is and how many requests it serves at once."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from tuichat.language.errors import ModelError
from tuichat.models.remote.connection import BadRequest, Connection, Unauthorized
from tuichat.models.remote.dialects import (
    LLAMA_SERVER,
    OLLAMA,
    OLLAMA_V1,
    OPENAI,
    SGLANG,
    UNKNOWN,
    VLLM,
    Dialect,
    Json,
)
from tuichat.models.remote.thoughts import MARKS
from tuichat.models.store.catalogue import RemoteEntry

_NAMED = {"llama-server": LLAMA_SERVER, "vllm": VLLM, "sglang": SGLANG, "ollama": OLLAMA, "openai": OPENAI}
_OWNERS = {"llamacpp": LLAMA_SERVER, "vllm": VLLM, "sglang": SGLANG}
_CONTEXT_KEYS = ("max_model_len", "context_length", "context_window")


@dataclass(frozen=True)
class Server:
    dialect: Dialect
    context: int
    concurrency: int
    notes: tuple[str, ...]
    weights: str = ""  # what it says that it runs, since it may answer to any name
    may_open_thought: bool = True  # its template may, and the reply then has no opening mark
    sampling: Json = field(default_factory=dict)  # sent where nothing else is set


async def discover(connection: Connection, entry: RemoteEntry, context: int | None) -> Server:
    cards = _objects((await _optional(connection, "models")).get("data"))
    dialect = _NAMED[entry.server] if entry.server else await _identify(connection, cards)
    names = connection.without_secrets(", ".join(str(card.get("id")) for card in cards))
    if not entry.model and len(cards) != 1:
        listed = f"has several models: {names}" if cards else "lists no model"
        raise ModelError(f"{connection.where} {listed}. Add #NAME to the URL, or `model` to the entry.")
    connection.model = entry.model or str(cards[0].get("id"))
    card = next((card for card in cards if card.get("id") == connection.model), None)
    if cards and not card and dialect is VLLM:
        raise ModelError(f"{connection.where} has no model {entry.model!r}. It has: {names}.")
    if not card and dialect is SGLANG:  # it answers to any name
        card = next(iter(cards), None)
    told = next(filter(None, (_size((card or {}).get(key)) for key in _CONTEXT_KEYS)), None)
    slots, served = None, card or (cards[0] if len(cards) == 1 else {})
    weights = [served.get("id"), served.get("root")]
    if dialect is LLAMA_SERVER:
        properties = await _optional(connection, "/props", model=connection.model)
        told = _size(properties.get("default_generation_settings", {}).get("n_ctx"))
        slots = _size(properties.get("total_slots"))
        weights += [properties.get("model_path"), properties.get("chat_template")]
    elif dialect is OLLAMA:
        dialect = await _load_on_ollama(connection)
        told = await _ollama_context(connection)
    size, notes = _context(context or entry.context, told, dialect)
    server = Server(dialect, size, slots or dialect.concurrency, notes, ascii(weights), dialect.has_template)
    return await _as_ollama_shows(connection, server) if dialect is OLLAMA else server


async def _identify(connection: Connection, cards: list[Json]) -> Dialect:
    owners = {str(card.get("owned_by")) for card in cards}
    # "openai" alone says nothing: gateways give it as the owner of every model.
    if connection.host == "api.openai.com" or owners >= {"openai", "system"}:
        return OPENAI
    if len(owners) == 1 and (known := _OWNERS.get(owners.pop())):
        return known
    with suppress(ModelError):  # a gateway may answer anything for a path that it does not know
        if "version" in await connection.get("/api/version"):
            return OLLAMA
    return UNKNOWN


async def _load_on_ollama(connection: Connection) -> Dialect:
    """A request with no prompt loads the model."""
    try:
        if (await connection.post("/api/chat", {"stream": False})).get("done_reason") == "load":
            return OLLAMA
    except BadRequest as refusal:
        if refusal.reason.startswith("model ") and "not found" in refusal.reason:
            advice = f"Get it with `ollama pull {connection.model}`."
            raise ModelError(f"{connection.where} has no model {connection.model!r}. {advice}") from None
    await connection.post("/api/generate", {"stream": False})
    return OLLAMA_V1


async def _as_ollama_shows(connection: Connection, server: Server) -> Server:
    shown: Json = {}
    with suppress(BadRequest):
        shown = await connection.post("/api/show", {})
    # Ollama has a repeat penalty for every model. It stays only if the model's own file asks for one.
    sampling = {} if "repeat_penalty" in str(shown.get("parameters")) else {"repeat_penalty": 1.0}
    has_marks = not shown or any(opener in str(shown.get("template")) for opener in MARKS)
    is_parsed = "thinking" in (shown.get("capabilities") or ())
    return replace(server, sampling=sampling, may_open_thought=has_marks and not is_parsed)


async def _ollama_context(connection: Connection) -> int | None:
    """Only a loaded model has one."""
    running = _objects((await _optional(connection, "/api/ps")).get("models"))
    sizes = {_full_name(str(model.get("name"))): _size(model.get("context_length")) for model in running}
    return sizes.get(_full_name(connection.model))


def _full_name(name: str) -> str:
    """Ollama ignores case, and fills in its own registry and the tag."""
    name = name.lower().removeprefix("registry.ollama.ai/").removeprefix("library/")
    return name.removesuffix(":latest")


def _context(wanted: int | None, told: int | None, dialect: Dialect) -> tuple[int, tuple[str, ...]]:
    if wanted and told and wanted > told:
        return told, (f"The server's context holds {told:,} tokens, not {wanted:,}.",)
    if size := wanted or told:
        return size, ()
    note = f"The server does not tell its context, so {dialect.context:,} tokens are assumed: set `context`."
    return dialect.context, () if dialect is OPENAI else (note,)


async def _optional(connection: Connection, path: str, **query: str) -> Json:
    try:
        return await connection.get(path, **query)
    except Unauthorized:
        await _check_key(connection)
    except BadRequest:
        pass
    return {}


async def _check_key(connection: Connection) -> None:
    """A key may be for chat alone. A chat with no messages is refused after its key is, and costs nothing."""
    try:
        await connection.post("chat/completions", {"messages": []})
    except Unauthorized:
        raise
    except ModelError:
        pass


def _objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _size(value: object) -> int | None:
    return value if isinstance(value, int) and value > 0 else None
