"""Asks a server what it is, how large its context is and how many requests it serves at once."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from tuichat.language.errors import ModelError
from tuichat.models.remote.connection import BadRequest, Connection, Unauthorized
from tuichat.models.remote.dialects import DIALECTS, OLLAMA_V1, UNKNOWN, Dialect, Json
from tuichat.models.remote.thoughts import MARKS
from tuichat.models.store.catalogue import RemoteEntry

_OWNERS = {"llamacpp": "llama-server", "vllm": "vllm", "sglang": "sglang"}
_CONTEXT_KEYS = ("max_model_len", "context_length", "context_window")


async def discover(
    connection: Connection, entry: RemoteEntry, context: int | None
) -> tuple[Dialect, tuple[str, ...], str]:
    """Its dialect, with this server's figures; notes; and what it says that it runs, whatever the name."""
    cards = _objects((await _optional(connection, "models")).get("data"))
    kind = entry.server or await _identify(connection, cards)
    dialect = DIALECTS.get(kind, UNKNOWN)
    names = connection.without_secrets(", ".join(str(card.get("id")) for card in cards))
    if not entry.model and len(cards) != 1:
        listed = f"has several models: {names}" if cards else "lists no model"
        raise ModelError(f"{connection.where} {listed}. Add #NAME to the URL, or `model` to the entry.")
    connection.model = entry.model or str(cards[0].get("id"))
    card = next((card for card in cards if card.get("id") == connection.model), None)
    if cards and not card and kind == "vllm":
        raise ModelError(f"{connection.where} has no model {entry.model!r}. It has: {names}.")
    if not card and kind == "sglang":  # it answers to any name
        card = next(iter(cards), None)
    told = next(filter(None, (_size((card or {}).get(key)) for key in _CONTEXT_KEYS)), None)
    slots, served = None, card or (cards[0] if len(cards) == 1 else {})
    sees = None  # unless it tells
    weights = [served.get("id"), served.get("root")]
    if kind == "llama-server":
        properties = await _optional(connection, "/props", model=connection.model)
        told = _size(properties.get("default_generation_settings", {}).get("n_ctx"))
        slots = _size(properties.get("total_slots"))
        sees = properties.get("modalities", {}).get("vision")
        weights += [properties.get("model_path"), properties.get("chat_template")]
    elif kind == "sglang":
        sees = (await _optional(connection, "/model_info")).get("has_image_understanding")
    elif kind == "ollama":
        dialect = await _load_on_ollama(connection)
        told = await _ollama_context(connection)
    size, notes = _context(context or entry.context, told, dialect)
    dialect = replace(dialect, context=size, concurrency=slots or dialect.concurrency)
    return replace(dialect, sees=dialect.sees and sees is not False), notes, ascii(weights)


async def _identify(connection: Connection, cards: list[Json]) -> str:
    """The kind of server, as an entry would name it. Empty if it does not show."""
    owners = {str(card.get("owned_by")) for card in cards}
    # "openai" alone says nothing: gateways give it as the owner of every model.
    if connection.host == "api.openai.com" or owners >= {"openai", "system"}:
        return "openai"
    if len(owners) == 1 and (known := _OWNERS.get(owners.pop())):
        return known
    with suppress(ModelError):  # a gateway may answer anything for a path that it does not know
        if "version" in await connection.get("/api/version"):
            return "ollama"
    return ""


async def _load_on_ollama(connection: Connection) -> Dialect:
    """A request with no prompt loads the model."""
    try:
        if (await connection.post("/api/chat", {"stream": False})).get("done_reason") == "load":
            return await _as_ollama_shows(connection)
    except BadRequest as refusal:
        if refusal.reason.startswith("model ") and "not found" in refusal.reason:
            advice = f"Get it with `ollama pull {connection.model}`."
            raise ModelError(f"{connection.where} has no model {connection.model!r}. {advice}") from None
    with suppress(BadRequest):  # a proxy that hides the one may hide the other
        await connection.post("/api/generate", {"stream": False})
    return OLLAMA_V1


async def _as_ollama_shows(connection: Connection) -> Dialect:
    shown: Json = {}
    with suppress(BadRequest):
        shown = await connection.post("/api/show", {})
    # Ollama has a repeat penalty for every model. It stays only if the model's own file asks for one.
    sampling = {} if "repeat_penalty" in str(shown.get("parameters")) else {"repeat_penalty": 1.0}
    has_marks = not shown or any(opener in str(shown.get("template")) for opener in MARKS)
    able = shown.get("capabilities") or ()
    may_open, sees = has_marks and "thinking" not in able, "vision" in able or not able
    return replace(DIALECTS["ollama"], default_sampling=sampling, may_open_thought=may_open, sees=sees)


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
    return dialect.context, () if dialect is DIALECTS["openai"] else (note,)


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
