"""Holes on each kind of server, through the runtime, as a bot meets them."""

import json
from dataclasses import dataclass
from datetime import date

import pytest

from tests.support.servers import KINDS, Either, error
from tuichat import (
    Chat,
    ConstraintError,
    answer,
    assistant,
    call,
    choice,
    contains,
    grammar,
    hole,
    integer,
    regex,
    tool,
    user,
    words,
)
from tuichat.language.events import HoleEnded, HoleRetried, HoleWritten, Notice, Shown
from tuichat.models.remote.schemas import for_any_server

MASKING = ("llama-server", "vllm", "sglang")


@dataclass
class Pet:
    name: str
    tame: bool
    age: int = 1


@tool(read_only=True)
def search(query: str, pages: int = 1) -> str:
    return query


class Run:
    def __init__(self):
        self.events = []

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def hole(self):
        return self.of(HoleEnded)[-1]

    @property
    def shown(self):
        return [event.text for event in self.of(Shown)]

    @property
    def notes(self):
        return " ".join(event.text for event in self.of(Notice))


async def run(model, shape=str, opening="", into=None, **options):
    result = into or Run()

    async def bot():
        yield user("Hi")
        result.value = yield assistant(opening, answer(shape, **options))

    async with Chat(bot, model, on_event=result.events.append):
        return result


def wrapped(value):
    return json.dumps({"value": value}, indent=1)


@pytest.mark.parametrize("kind", KINDS)
async def test_free_text_streams(remote, kind):
    model, server = await remote(kind, "Well, hello 🦉")
    done = await run(model)
    assert done.shown == ["Well", ",", " hello", " ", "🦉"]
    assert done.hole.ending == "model"
    assert len(server.probes) == (kind in ("llama-server", "ollama", "careless"))  # these show no template
    assert done.events[-1].generated_tokens == 5


@pytest.mark.parametrize("kind", KINDS[:-1])
@pytest.mark.parametrize(
    ("shape", "text", "value"),
    [
        (choice("red", "blue"), "blue", "blue"),
        (regex(r"[a-f]{2}-[0-9]"), "ab-1", "ab-1"),
        (integer(1, 99), "42", 42),
        (date, "2031-05-17", date(2031, 5, 17)),
        (grammar('root ::= "a" [b]+'), "abb", "abb"),
    ],
)
async def test_a_server_is_held_to_a_bare_shape(remote, kind, shape, text, value):
    model, server = await remote(kind, Either("Sure!", wrapped("Sure!"), text, wrapped(text)))
    done = await run(model, shape)
    assert done.value == value
    assert done.hole.enforced_by.endswith("'s grammar" if kind in MASKING else "'s JSON Schema")
    assert done.shown == [text]
    assert done.of(HoleWritten) == []
    # "Sure" could have begun a sentence that states a number, or "Sunday", so a grammar lets it through once.
    assert len(server.requests) == 1 + (kind in MASKING and text in ("42", "2031-05-17"))


@pytest.mark.parametrize("kind", KINDS[:-1])
async def test_a_record_is_written_alike_everywhere(remote, kind):
    text = '{"name": "Zoë, a \\"cat\\"", "tame": true}'
    loose = json.dumps(json.loads(text), indent=2)
    strict = wrapped({**json.loads(text), "age": None})
    model, _ = await remote(kind, Either("{}", loose, text, strict))
    done = await run(model, Pet)
    assert (done.value, done.shown) == (Pet('Zoë, a "cat"', True), [text])
    assert done.hole.enforced_by != "check"


async def test_a_call_on_openai_may_be_none_or_leave_arguments_out(remote):
    chosen = {"function": "search", "arguments": {"query": "owls", "pages": None}}
    model, _ = await remote("openai", wrapped(chosen), wrapped(None), has_parser=False)
    shape = call(search, optional=True)
    assert (await run(model, shape, "Call: ")).value.arguments == {"query": "owls"}
    assert (await run(model, shape, "Call: ")).value is None


async def test_ollama_writes_a_record_into_the_open_message(remote):
    model, server = await remote("ollama", '{"name": "Rex", "tame": true}')
    assert (await run(model, Pet, "Pet: ")).value == Pet("Rex", True)
    assert [message["content"] for message in server.requests[0]["messages"]] == ["Hi", "Pet:"]


async def test_each_probe_runs_once(remote):
    model, server = await remote("vllm", " red")
    for _ in range(3):
        await run(model, choice("red"), "Colour: ")
    assert len(server.probes) == 2


@pytest.mark.parametrize(
    ("shape", "reply", "value"),
    [
        (choice("red", "blue"), ' "blue"\n', "blue"),
        (choice("yes", "no"), "no, because it rains", "no"),
        (int, "4. Anything else?", 4),
        (Pet, 'Here:\n```json\n{\n "name": "Rex",\n "tame": false\n}\n```', Pet("Rex", False)),
        (list[int], "[1,2] is the list", [1, 2]),
    ],
)
async def test_a_server_that_ignores_constraints_is_told_in_words(remote, shape, reply, value):
    model, server = await remote("careless", reply)
    done = await run(model, shape)
    assert (done.value, done.hole.enforced_by) == (value, "check")
    assert "does not enforce" in done.notes
    assert "Reply with nothing but" in server.requests[0]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("shape", "reply"),
    [(choice("yes", "no"), "nothing"), (int, "4,00"), (int, "4.5"), (integer(0, 99), "400")],
)
async def test_a_misfit_is_not_trimmed_to_a_wrong_value(remote, shape, reply):
    model, server = await remote("careless", reply)
    done = Run()
    with pytest.raises(ConstraintError, match="enforced by check"):
        await run(model, shape, into=done)
    assert done.shown == []
    assert len(server.requests) == 4


async def test_a_grammar_that_is_silently_skipped_gives_no_wrong_value(remote):
    model, server = await remote("llama-server", ["nothing"], ["nothing"], "yes")
    assert (await run(model, choice("yes", "no"))).value == "yes"
    assert "exactly one of" in server.requests[2]["messages"][-1]["content"]


async def test_a_value_that_only_the_narrow_grammar_gave_is_marked(remote):
    model, _ = await remote("vllm", "5", Either("Unknown", "5"))
    assert (await run(model, int)).hole.overrides == ()
    assert [override.wanted for override in (await run(model, int)).hole.overrides] == ["Unknown"]


@pytest.mark.parametrize(("kind", "wanted"), [("llama-server", ["many"]), ("vllm", [])])
async def test_logprobs_from_before_the_mask_show_an_override(remote, kind, wanted):
    model, _ = await remote(kind, "[7]", probabilities={"many": 0.9, "7": 1e-6})
    assert [override.wanted for override in (await run(model, list[int])).hole.overrides] == wanted


async def test_a_yes_in_other_words_is_restated_or_else_an_error(remote):
    def reply(body):
        return Either(" yes", " true") if "Sí" in body["messages"][-1]["content"] else Either("Sí.", "false")

    model, server = await remote("vllm", reply)
    assert (await run(model, bool)).value is True
    assert [body["messages"][-1]["role"] for body in server.requests] == ["user", "assistant"]
    model, _ = await remote("vllm", Either("Sí.", "false"), continues=False)
    with pytest.raises(ConstraintError):
        await run(model, bool)


async def test_a_refill_differs_and_the_misfit_is_never_shown(remote):
    model, server = await remote("careless", "It is swordfish.", "I will not say.")
    done = await run(model, ~contains("swordfish"), temperature=0, seed=5)
    assert done.shown == ["I will not say."]
    assert len(done.of(HoleRetried)) == 1
    first, second = server.requests
    assert second["temperature"] > first["temperature"]
    assert second["seed"] != first["seed"]
    assert '"It is swordfish."' in second["messages"][-1]["content"]


async def test_a_refused_notation_gives_way_to_the_next(remote):
    model, _ = await remote("vllm", error(400, "Invalid grammar specification"), wrapped("red"))
    done = await run(model, choice("red"))
    assert done.hole.enforced_by == "vLLM's JSON Schema"
    assert "Invalid grammar" in done.notes


@pytest.mark.parametrize("kind", MASKING)
async def test_a_model_may_move_on_from_a_number(remote, kind):
    model, _ = await remote(kind, Either(" 4. So", " 40"))
    assert (await run(model, int, "2 + 2 = ")).value == 4


@pytest.mark.parametrize("kind", [*MASKING, "ollama"])
async def test_an_open_message_is_continued(remote, kind):
    model, server = await remote(kind, " Paris.")
    done = await run(model, opening="It is ")
    assert done.value == "Paris."
    assert server.rendered(server.requests[0]) == "<|user|>Hi<|end|><|assistant|>It is"
    assert done.notes == ""


@pytest.mark.parametrize(("kind", "continues"), [("openai", True), ("ollama", False), ("careless", True)])
@pytest.mark.parametrize(
    ("opening", "reply", "value"),
    [
        ("Note: they want", "Note: they want tea.", " tea."),
        ("Note: they want", "tea.", " tea."),
        ("It is un", "It is unsure", "sure"),
        ("One.\n\nReply: ", "Reply: Hello", "Hello"),
        ("One.\n\nReply: ", "One.\n\nReply:\nHello", "Hello"),
        ("Reply: ", "Really?", "Really?"),
        ("I search for '", "I search for 'radar", "radar"),
        ("I search for '", "radar", "radar"),
        ("Reply: ", "Rep", "Rep"),
    ],
)
async def test_words_stand_in_where_it_cannot_be_continued(remote, kind, continues, opening, reply, value):
    model, server = await remote(kind, reply, continues=continues)
    done = await run(model, opening=opening, max_tokens=3)
    assert done.value == "".join(done.shown) == value
    said, asked = server.requests[0]["messages"][-2:]
    assert (said, asked["role"]) == ({"role": "assistant", "content": opening}, "user")
    assert "asked in words" in done.notes


@pytest.mark.parametrize(
    ("pieces", "options", "shown", "ending"),
    [
        ("Buy milk| END| OF| NO|TE| more", {"stop": "END OF NOTE"}, ["Buy milk", " "], "stop"),
        ("Buy milk| END| OF", {"stop": "END OF NOTE"}, ["Buy milk", " ", "END OF"], "model"),
        ("plum|');", {"stop": [";", ")", "'"]}, ["plum"], "stop"),
        ("One|. Two.", {"stop_at": "."}, ["One", "."], "stop"),
        ("a|b|c|d", {"max_tokens": 2}, ["a", "b"], "cut"),
    ],
)
async def test_stops_and_limits(remote, pieces, options, shown, ending):
    model, server = await remote("openai", pieces.split("|"))
    done = await run(model, **options)
    assert (done.shown, done.hole.ending) == (shown, ending)
    assert "stop" not in server.requests[0]


@pytest.mark.parametrize("kind", ["vllm", "openai"])
async def test_a_stop_ends_a_constrained_value(remote, kind):
    model, _ = await remote(kind, Either("ab-", wrapped("ab-")))
    assert (await run(model, regex("[a-z-]+" if kind == "openai" else "[a-z]+"), stop="-")).value == "ab"


@pytest.mark.parametrize("kind", KINDS)
async def test_a_cut_record_is_closed_and_marked(remote, kind):
    pet = {"name": "la " * 40, "tame": True}
    model, _ = await remote(kind, Either(json.dumps(pet), wrapped({**pet, "age": None})))
    done = await run(model, Pet, max_tokens=24, on_limit="cut")
    assert done.value.name.startswith("la la")
    assert (done.hole.ending, done.hole.spans[-1].kind, done.events[-1].cut) == ("cut", "forced", True)
    with pytest.raises(ConstraintError, match="ran out of tokens"):
        await run(model, Pet, max_tokens=24)
    with pytest.raises(ConstraintError):
        await run(model, Pet, max_tokens=2, on_limit="cut")


async def test_a_call_is_never_cut_but_may_end_on_its_last_token(remote):
    text = '{"function": "search", "arguments": {"query": "owls"}}'
    model, _ = await remote("vllm", [text[:20], text[20:-4], text[-4:]], has_parser=False)
    assert (await run(model, call(search), max_tokens=3)).value.arguments == {"query": "owls"}
    with pytest.raises(ConstraintError, match="ran out of tokens"):
        await run(model, call(search), max_tokens=2)


async def test_no_value_is_invented_from_a_cut_misfit(remote):
    model, _ = await remote("careless", "Let me think about that for a good long while " * 9)
    with pytest.raises(ConstraintError):
        await run(model, Pet, max_tokens=24, on_limit="cut")


async def test_min_tokens(remote):
    model, server = await remote("vllm", "a b c")
    await run(model, min_tokens=3)
    assert server.requests[0]["min_tokens"] == 3
    model, server = await remote("llama-server", Either("No.", "a b c"))
    assert (await run(model, min_tokens=3)).value == "a b c"
    assert len(server.requests) == 1
    model, _ = await remote("openai", "No", "a b c d", "No")
    done = await run(model, min_tokens=3)
    assert (done.shown, len(done.of(HoleRetried))) == (["a b c", " d"], 1)
    with pytest.raises(ConstraintError, match="min_tokens"):
        await run(model, min_tokens=3)


async def test_only_what_was_set_is_sent(remote):
    model, server = await remote("vllm")
    await run(model)
    await run(model, temperature=0.7, top_k=0)
    plain, chosen = server.requests
    assert set(plain) == {"model", "messages", "stream", "stream_options", "max_tokens"}
    assert {name: chosen[name] for name in chosen.keys() - plain.keys()} == {"temperature": 0.7, "top_k": -1}


async def test_a_value_is_spared_the_repeat_penalty_of_the_servers_model(remote):
    model, server = await remote("vllm", "404")
    await run(model, int)
    await run(model, int, repeat_penalty=1.3)
    assert [request["repetition_penalty"] for request in server.requests[-2:]] == [1, 1.3]


@pytest.mark.parametrize(
    ("reason", "lost"),
    [
        ("`temperature` and `top_p` cannot both be specified for this model.", "top_p"),
        ("`temperature` is deprecated for this model.", "temperature"),
        ("invalid temperature: must be 1", "temperature"),
        ("Unsupported parameter: 'top_p' is not supported with this model.", "top_p"),
    ],
)
async def test_a_field_that_a_refusal_names_is_left_out_from_then_on(remote, reason, lost):
    model, server = await remote("gateway", lambda body: error(400, reason) if lost in body else "Hi")
    for _ in range(2):
        assert f"takes no {lost}," in (await run(model, temperature=0.2, top_p=0.5)).notes
    assert [len(body.keys() & {"temperature", "top_p"}) for body in server.requests] == [2, 1, 1]


async def test_a_field_that_is_named_by_chance_is_kept(remote):
    refusal = error(400, "Invalid schema: in properties, temperature has no type")
    model, server = await remote("openai", lambda body: refusal if "response_format" in body else "red")
    assert (await run(model, choice("red"), temperature=0)).value == "red"
    assert server.requests[-1]["temperature"] == 0


async def test_an_empty_reply_to_go_on_is_tried_again(remote):
    model, _ = await remote("openai", "", "It is late.", "")
    assert (await run(model, opening="It is ")).value == "late."
    with pytest.raises(ConstraintError, match="empty reply"):
        await run(model, opening="It is ")


@pytest.mark.parametrize(
    ("pattern", "sent"),
    [
        (r"^[a-z-]{3,9}$", r"^[\x2da-z]{3,9}$"),
        (r"^(?:ab|)\.?$", "^(ab)?[.]?$"),
        ("abc", None),
        ("^[^,]+$", None),
        ("^a{1,5000}$", None),
    ],
)
def test_a_pattern_is_sent_as_ollama_reads_it_or_not_at_all(pattern, sent):
    source = {"properties": {"pattern": {"type": "string", "pattern": pattern, "maxLength": 5000}}}
    expected = {"type": "string", **({"pattern": sent} if sent else {})}
    assert for_any_server(json.dumps(source))["properties"]["pattern"] == expected


async def test_a_hidden_hole_runs_on_another_model(remote):
    main, _ = await remote("vllm", "Fine.")
    other, server = await remote("openai", wrapped("sad"))

    async def bot():
        yield user("Hi")
        yield hole("mood", choice("glad", "sad"), model=other)

    async with Chat(bot, main) as chat:
        assert (chat.last.holes, len(server.requests)) == ({"mood": "sad"}, 1)


async def test_whitespace_without_end_after_the_last_word_is_left(remote):
    model, _ = await remote("vllm", ["one", " two", *["\n"] * 500])
    result = await run(model, words(1, 2))
    assert (result.value, result.hole.ending) == ("one two", "shape")
