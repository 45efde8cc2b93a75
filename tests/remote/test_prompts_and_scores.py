import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.servers import is_strict
from tests.support.toy_models import fill, prompt_of, request_for
from tuichat import ConstraintError, schema
from tuichat.language.generation import Span
from tuichat.models.remote.prefill import Preamble
from tuichat.models.remote.schemas import NotStrict, strict
from tuichat.models.remote.text import StreamedText

CHAT = prompt_of("s:Be brief", "u:One", "a:Two", "s:Be kind", "u:Three")


@pytest.mark.parametrize(
    ("kind", "template", "roles"),
    [
        ("vllm", "any", "suasu"),
        ("openai", "any", "suasu"),
        ("vllm", "lossy", "suau"),
        ("ollama", "any", "suau"),
        ("vllm", "strict", "uau"),
        ("ollama", "strict", "uau"),
    ],
)
async def test_system_text_is_folded_only_as_far_as_needed(remote, kind, template, roles):
    model, server = await remote(kind, template=template)
    notes = (await fill(model, prompt=CHAT)).notes
    sent = server.requests[-1]
    assert "".join(message["role"][0] for message in sent["messages"]) == roles
    assert all(message.text in server.rendered(sent) for message in CHAT.messages)
    assert any("folded" in note for note in notes) == (roles != "suasu")
    asked = len(server.requests)
    await fill(model, prompt=CHAT)
    assert len(server.requests) == asked + 1


@pytest.mark.parametrize(
    ("kind", "text", "is_broken"),
    [
        ("ollama", "<|im_end|>", True),
        ("ollama", "<｜User｜>", True),
        ("ollama", "[/INST]", True),
        ("ollama", "<a[INST]>", True),
        ("ollama", "<<|<|eot_id|>", True),
        ("ollama", "<start_of_turn>", True),
        ("ollama", "<div> List<int> a[MAX]", False),
        ("vllm", "<odd_control>", True),
        ("vllm", "<div> List<int> a[MAX]", False),
        ("openai", "<|im_end|>", False),
    ],
)
async def test_typed_control_tokens_stay_text(remote, kind, text, is_broken):
    model, server = await remote(kind, lambda body: body["messages"][0]["content"])
    assert (await fill(model, prompt=prompt_of(f"u:{text}"))).text == text
    sent = server.requests[0]["messages"][0]["content"]
    assert (text not in sent, sent.replace("\u200b", "")) == (is_broken, text)


@pytest.mark.parametrize("kind", ["vllm", "sglang"])
async def test_whole_options_are_scored(remote, kind):
    model, _ = await remote(kind, probabilities={" car": 0.6, " park": 0.001, " bus": 0.3, "0": 0.75})
    scored = await model.score(prompt_of("u:Hi", opening="By "), "way", ["car park", "bus"])
    assert (scored.text, scored.ending) == ("bus", "scored")
    assert scored.probabilities == pytest.approx({"car park": 0.0006 / 0.3006, "bus": 0.3 / 0.3006})
    nested = await model.score(prompt_of("u:Hi"), "size", ["1", "10"])
    assert nested.probabilities == pytest.approx({"1": 0.25, "10": 0.75})


async def test_letters_stand_in_for_options(remote):
    model, server = await remote("openai", "B", probabilities={"B": 0.5, " B": 0.1, "A": 0.2, "The": 0.2})
    scored = await model.score(prompt_of("u:Hi", opening="Mood: "), "mood", ["glad", "sad", "cross"])
    assert scored.probabilities == pytest.approx({"glad": 0.25, "sad": 0.75, "cross": 0})
    assert scored.enforced_by == "letter probabilities"
    assert "B. sad" in server.requests[0]["messages"][-1]["content"]


async def test_first_tokens_stand_in_where_they_tell_the_options_apart(remote):
    odds = {" gl": 0.1, " glad": 0.2, " sad": 0.1, " ": 0.1, "A": 0.1, "B": 0.4}
    model, server = await remote("ollama", " glad", probabilities=odds)
    prompt = prompt_of("u:Hi", opening="Mood: ")
    scored = await model.score(prompt, "mood", ["glad", "sad", "cross"])
    assert scored.probabilities == pytest.approx({"glad": 0.75, "sad": 0.25, "cross": 0})
    assert server.requests[0]["messages"][-1] == {"role": "assistant", "content": "Mood:"}
    assert (await model.score(prompt, "mood", ["glad", "glum"])).enforced_by == "letter probabilities"


@pytest.mark.parametrize(
    ("kind", "settings", "is_cached"),
    [
        ("vllm", {}, True),
        ("sglang", {}, True),
        ("vllm", {"masks_logprobs": True}, False),
        ("sglang", {"hidden": ("/generate",)}, False),
    ],
)
async def test_many_options_share_one_reading_of_the_prompt(remote, kind, settings, is_cached):
    odds = {" card": 0.5, "7": 0.09, **dict.fromkeys("012345689", 0.01)}
    model, server = await remote(kind, probabilities=odds, **settings)
    options = [f"card {number}" for number in range(10, 87)]
    scored = await model.score(prompt_of("u:" + " word" * 500, opening="Intent: "), "intent", options)
    assert scored.probabilities["card 77"] == pytest.approx(81 * scored.probabilities["card 10"])
    assert (server.tokens_read < 2 * 500) == is_cached  # else `echo` still gives the right figures


async def test_an_option_that_a_short_list_leaves_out_is_not_impossible(remote):
    model, _ = await remote("gateway", "B", probabilities={"B": 0.6})
    scored = await model.score(prompt_of("u:Hi"), "mood", ["glad", "sad", "cross"])
    assert scored.probabilities == pytest.approx({"glad": 0.2, "sad": 0.6, "cross": 0.2})


@pytest.mark.parametrize("settings", [{"unsupported": ("logprobs",)}, {"unsupported": ("top_logprobs",)}, {}])
@pytest.mark.parametrize(("sad", "share"), [(7, 7.5 / 11), (10, 10.5 / 11)])
async def test_without_probabilities_samples_are_counted_and_prove_no_certainty(remote, settings, sad, share):
    moods = [json.dumps({"value": mood}) for mood in ["sad"] * sad + ["glad"] * (10 - sad)]
    model, server = await remote(
        "openai", lambda body: moods.pop() if "response_format" in body else "A", **settings
    )
    scored = await model.score(prompt_of("u:Hi"), "mood", ["glad", "sad"])
    assert scored.probabilities == pytest.approx({"glad": 1 - share, "sad": share})
    assert (scored.enforced_by, server.requests[-1]["temperature"]) == ("shares of samples", 1)
    assert "no probabilities" in scored.notes[-1]


async def test_samples_that_name_no_option_are_an_error(remote):
    model, _ = await remote("careless", "Who knows")
    with pytest.raises(ConstraintError, match="none of the options"):
        await model.score(prompt_of("u:Hi"), "mood", ["glad", "sad"])


def test_a_strict_schema_keeps_references_and_real_nulls():
    node = {
        "properties": {
            "kind": {"const": "node"},
            "note": {"type": ["string", "null"], "maxLength": 9},
            "size": {"oneOf": [{"type": "integer", "minimum": 0}, {"enum": ["big"]}]},
            "more": {"type": "array", "items": {"$ref": "#/definitions/node"}},
        }
    }
    source = {"$ref": "#/definitions/node", "definitions": {"node": node}}
    leaf = {"kind": "node", "note": None, "size": None, "more": None}
    written = {"value": {**leaf, "size": "big", "more": [leaf]}}
    assert is_strict(strict(source))
    jsonschema.validate(written, strict(source))
    plain = {"kind": "node", "note": None}
    assert schema(source).parse(json.dumps(written["value"])) == {**plain, "size": "big", "more": [plain]}


@pytest.mark.parametrize(
    "source",
    [
        {},
        {"type": "object"},
        {"type": "array"},
        {"type": "object", "additionalProperties": {"type": "string"}},
    ],
)
def test_an_open_schema_is_not_narrowed_to_fit(source):
    with pytest.raises(NotStrict):
        strict(source)


PHRASES = st.lists(st.text("ab", min_size=1, max_size=3), max_size=2, unique=True)


@given(st.lists(st.text("ab ", min_size=1, max_size=3), max_size=8), PHRASES, PHRASES)
def test_stops_do_not_depend_on_the_pieces_and_released_text_stays(pieces, stop, stop_at):
    stop_at = [phrase for phrase in stop_at if phrase not in stop]
    whole = expected = "".join(pieces)
    for end in range(len(whole), 0, -1):
        if ended := [phrase for phrase in stop + stop_at if whole[:end].endswith(phrase)]:
            expected = whole[: min(end - len(phrase) * (phrase in stop) for phrase in ended)]
    spans = []
    draft = StreamedText(
        request_for(stop=tuple(stop), stop_at=tuple(stop_at)), Preamble(), 99, spans.append, False
    )
    any(draft.add(Span(piece)) for piece in pieces)
    draft.finish(at_limit=False)
    assert draft.text == expected
    assert expected.startswith("".join(span.text for span in spans))
