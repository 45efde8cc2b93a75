"""Thinking on a server: its switch, its budget, and a thought that stays out of the reply."""

from dataclasses import replace

import pytest

from tests.remote.test_holes import run, wrapped
from tests.support.servers import Either, error
from tests.support.toy_models import fill, prompt_of
from tuichat import ConstraintError, choice

USUAL = {"model", "messages", "stream", "stream_options", "max_tokens", "max_completion_tokens"}
ENDLESS = [{"reasoning": "Hm"}] * 200


def switch(on, **more):
    return {"chat_template_kwargs": {"enable_thinking": on, "thinking": on, **more}, **more}


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("llama-server", {"thinking_budget_tokens": 50}),
        ("vllm", {"thinking_token_budget": 50}),
        ("sglang", {}),
        ("ollama", None),
        ("openai", None),
        ("gateway", None),
    ],
)
async def test_think_reaches_the_servers_own_fields(remote, kind, fields):
    model, server = await remote(kind)
    for think in (None, False, True, "high", 50):
        await run(model, think=think)
    expected = [{"reasoning_effort": effort} for effort in ("none", "medium", "high", "medium")]
    if fields is not None:
        expected = [switch(False), switch(True), switch(True, reasoning_effort="high"), switch(True) | fields]
    assert [{name: body[name] for name in body.keys() - USUAL} for body in server.requests] == [{}, *expected]


async def test_a_refused_effort_does_not_cost_the_others(remote):
    refusal = error(400, "Unsupported value: 'none' is not one for this model.", param="reasoning_effort")
    model, server = await remote("openai", lambda body: refusal if "none" in body.values() else "Hi")
    for _ in range(2):
        assert "does not take think=False" in (await run(model, think=False)).notes
    assert (await run(model, think="low")).notes == ""
    assert [body.get("reasoning_effort") for body in server.requests] == ["none", None, None, "low"]


@pytest.mark.parametrize(("kind", "unsupported"), [("sglang", ()), ("vllm", ("thinking_token_budget",))])
async def test_a_budget_that_the_server_does_not_keep_is_kept_here(remote, kind, unsupported):
    def reply(body):
        return ENDLESS if body["chat_template_kwargs"]["enable_thinking"] else "Yes."

    model, _ = await remote(kind, reply, unsupported=unsupported)
    done = await run(model, think=5)
    assert (done.value, done.hole.spans[0].text, done.events[-1].cut) == ("Yes.", "Hm" * 5, True)


async def test_a_thought_that_the_server_closed_at_its_budget_is_marked(remote):
    model, server = await remote("llama-server", [*ENDLESS[:20], "Yes."])
    assert [(await run(model, think=budget)).events[-1].cut for budget in (20, 50)] == [True, False]
    assert len(server.requests) == 2


async def test_on_llama_server_a_hole_that_is_to_think_gets_a_schema(remote):
    model, _ = await remote("llama-server", Either("red", wrapped("red")))
    assert (await run(model, choice("red"), think=True)).hole.enforced_by.endswith("JSON Schema")


@pytest.mark.parametrize("must_think", [False, True])
async def test_there_is_a_thought_before_an_open_message_only_if_the_hole_asks(remote, must_think):
    model, server = await remote("vllm")
    prompt = replace(prompt_of("u:Hi", opening="It is"), think=True)
    notes = " ".join((await fill(model, prompt=prompt, must_think=must_think)).notes)
    assert server.requests[0]["chat_template_kwargs"]["enable_thinking"] is must_think
    assert ("asked in words" if must_think else "switched off") in notes


@pytest.mark.parametrize("kind", ["vllm", "ollama", "gateway"])
async def test_a_thought_that_the_template_opened_is_never_shown(remote, kind):
    settings = {"cue": "<think>\n", "greeting": "A greeting.</think>Hello!"}
    model, server = await remote(kind, ["Hm", "m.</th", "ink>\n", "Yes", "."], **settings)
    done = await run(model, max_tokens=2)
    assert (done.shown, done.hole.spans[0].text) == (["Yes", "."], "Hmm.")
    assert len(server.probes) == (kind != "vllm")  # whose tokenizer tells


@pytest.mark.parametrize("reply", [[{"reasoning": "Hm"}, "Yes."], ["<think>Hm</think>", "Yes."], ["Yes."]])
async def test_a_server_may_still_mark_such_a_thought_or_leave_it_out(remote, reply):
    model, _ = await remote("vllm", reply, cue="<think>\n")
    assert (await run(model)).shown == ["Yes."]


async def test_a_closing_tag_in_an_answer_is_text(remote):
    model, _ = await remote("vllm", "Write </think> last.", cue="<think>\n</think>")
    assert (await run(model)).value == "Write </think> last."


async def test_a_limit_that_is_reached_with_no_text_was_spent_on_an_unseen_thought(remote):
    model, server = await remote("gateway", [{}] * 20 + ["Yes."])
    assert (await run(model, max_tokens=5)).value == "Yes."
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    "pieces",
    [
        [{"reasoning_content": "Hm"}, {"reasoning_content": "m."}, "\n\n", "Yes", "."],
        [{"reasoning": "Hm"}, {"reasoning": "m."}, "Yes", "."],
        ["<th", "ink>Hm", "m.</th", "ink>\n", "\nYes", "."],
        [" [THI", "NK]Hmm.[/", "THINK]Yes", "."],
    ],
)
async def test_a_thought_goes_to_the_trace_and_costs_the_hole_nothing(remote, pieces):
    model, _ = await remote("vllm", pieces)
    done = await run(model, max_tokens=2)
    assert (done.value, done.shown) == ("Yes.", ["Yes", "."])
    assert [(span.kind, span.text) for span in done.hole.spans] == [("thought", "Hmm."), ("sampled", "Yes.")]


async def test_a_model_that_only_thinks_is_an_error(remote):
    model, _ = await remote("vllm", [{"reasoning": "Hm"}] * 200, context=128)
    with pytest.raises(ConstraintError, match="thinking"):
        await run(model)


@pytest.mark.parametrize("endless", [[{"reasoning": "Hm"}] * 200, ["<think>", "Hm"]])
async def test_a_cut_thought_is_marked_and_the_answer_is_asked_for_without_one(remote, endless):
    model, _ = await remote(
        "vllm", lambda body: "Yes." if "chat_template_kwargs" in body else endless, context=128
    )
    done = await run(model)
    assert (done.value, done.events[-1].cut, done.hole.spans[0].kind) == ("Yes.", True, "thought")
    assert "thinking switched off" in done.notes


def limits(server):
    return [body.get("max_completion_tokens") or body["max_tokens"] for body in server.requests]


async def test_openai_gets_room_for_a_thought_only_where_there_can_be_one(remote):
    model, server = await remote("openai", "Yes")
    for think in (False, "low", None, None):  # the first plain reply shows that it does not think unasked
        await run(model, max_tokens=4, think=think)
    assert limits(server) == [4, 8196, 8196, 4]


async def test_a_thought_under_one_setting_gives_no_room_under_another(remote):
    model, server = await remote(
        "vllm", lambda body: "Yes" if "chat_template_kwargs" in body else [*ENDLESS[:9], "Yes"], context=9000
    )
    for think in (None, False, None):
        assert (await run(model, max_tokens=4, think=think)).value == "Yes"
    assert limits(server) == [4, 8196, 4, 8196]


@pytest.mark.parametrize("kind", ["openai", "gateway"])
async def test_a_model_that_cannot_be_kept_from_thinking_still_gets_its_room(remote, kind):
    model, _ = await remote(kind, [{}] * 20 + ["Yes"], unsupported=("reasoning_effort",))
    assert (await run(model, max_tokens=4, think=False)).value == "Yes"


async def test_a_value_that_an_unexpected_thought_cut_is_asked_for_again(remote):
    model, server = await remote("gateway", [{}] * 15 + ['{"value"', ': "red"', "}"])
    assert (await run(model, choice("red"), max_tokens=4)).value == "red"
    assert limits(server)[0] == 16 < limits(server)[1]
