"""Small chat templates, each with a habit that some real ones have."""

from tuichat.testing.toy import CHATML

_TURN = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
_CUE = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"


def _chatml(turn=_TURN, before="", cue=_CUE):
    return before + "{% for m in messages %}" + turn + "{% endfor %}" + cue


def _refuses(condition):
    return "{% if " + condition + " %}{{ raise_exception('No') }}{% endif %}"


_FORGETS_THOUGHTS = _TURN.replace("m.content", "m.content.split('</think>')[-1]")

_THOUGHT = "{{ m.reasoning_content }}"
_OFF = "enable_thinking is defined and not enable_thinking"


def _answers(lead, cue="", before=""):
    """`lead` stands before each answer, and `cue` ends the generation prompt."""
    turn = _TURN.replace("{{ m.content", "{% if m.role == 'assistant' %}" + lead + "{% endif %}{{ m.content")
    return _chatml(turn, before, _CUE.replace("assistant\n", "assistant\n" + cue))


def _either(condition, then, otherwise=""):
    return "{% if " + condition + " %}" + then + "{% else %}" + otherwise + "{% endif %}"


TEMPLATES = {
    "plain": CHATML,
    "refuses system": _chatml(_refuses("m.role == 'system'") + _TURN),
    "refuses late system": _chatml(_refuses("m.role == 'system' and not loop.first") + _TURN),
    "loses system": _chatml("{% if m.role != 'system' %}" + _TURN + "{% endif %}"),
    "loses late system": _chatml("{% if m.role != 'system' or loop.first %}" + _TURN + "{% endif %}"),
    "hoists system": _chatml(
        "{% if m.role != 'system' %}" + _TURN + "{% endif %}",
        before="{% for m in messages if m.role == 'system' %}{{ m.content }}{% endfor %}",
    ),
    "moves system to the last turn": _chatml(
        "{% if loop.last and messages[0].role == 'system' %}{{ messages[0].content }}{% endif %}"
        "{% if m.role != 'system' %}" + _TURN + "{% endif %}"
    ),
    "alternates": _chatml(_refuses("m.role != ['user', 'assistant'][loop.index0 % 2]") + _TURN),
    "has no cue": (
        "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content | trim }}[/INST]"
        "{% elif m.role == 'assistant' %} {{ m.content | trim + eos_token }}{% endif %}{% endfor %}"
    ),
    "needs a message": _chatml(before="{{ messages[0].role[:0] }}"),
    "needs a user": _chatml(before=_refuses("'user' not in messages | map(attribute='role')")),
    "cues only after the user": _chatml(cue=_CUE.replace("prompt", "prompt and messages[-1].role == 'user'")),
    "trims": _chatml(_TURN.replace("m.content", "m.content | trim")),
    "prints the date": _chatml(before="Today is {{ strftime_now('%d %B %Y') }}.\n"),
    "writes BOS": _chatml(before="{{ bos_token }}"),
    "marks generation": _chatml("{% generation %}" + _TURN + "{% endgeneration %}"),
    "names a channel": _chatml(
        "<|start|>{{ m.role }}{% if m.role == 'assistant' %}<|channel|>final{% endif %}"
        "<|message|>{{ m.content }}<|end|>",
        cue="{% if add_generation_prompt %}<|start|>assistant{% endif %}",
    ),
    "opens a thought": _chatml(_FORGETS_THOUGHTS, cue=_CUE.replace("assistant\n", "assistant\n<think>\n")),
    "rewrites history": _chatml(cue=_CUE.replace("assistant\n", "assistant\n<think>\n\n</think>\n\n")),
    "may think": _chatml(
        "<|im_start|>{{ m.role }}\n"
        "{% if loop.last and m.role == 'assistant' %}<think>\n\n</think>\n\n{% endif %}"
        "{{ m.content.split('</think>')[-1] }}<|im_end|>\n"
    ),
    "has a switch": _chatml(
        _TURN.replace("m.content", "m.content.replace('/no_think', '')"),
        before="{% if messages and '/no_think' in messages[0].content %}Mode: brief\n{% endif %}",
    ),
    "switches in its header": _answers(
        "",
        _either("brief", "<think>\n\n</think>{{ '\\n' }}"),
        "{% set brief = "
        + _OFF
        + " or (messages and '/no_think' in messages[0].content) %}"
        + _either("brief", "Mode: brief. ", "Mode: deep. "),
    ),
    "only closes": _answers(
        _either("m.reasoning_content", f"<think>{_THOUGHT}") + "</think>",
        _either(_OFF, "</think>", "<think>"),
    ),
    "is off unless asked": _answers("", "<|BEGIN_THOUGHT|>" + _either("not thinking", "<|END_THOUGHT|>")),
    "thinks in a channel": _answers(
        _either("m.thinking", "<|to|>self<|say|>{{ m.thinking }}<|im_end|>") + "<|to|>user<|say|>",
        before="Effort: {{ reasoning_effort | default('medium') }}. ",
    ),
    "thinks in prose": _answers(_either("m.reasoning_content", _THOUGHT + "\n[ANSWER]\n"), "Let me see:\n"),
    "asks for tags": _chatml(before="Reason first, then write [BEGIN ANSWER] ... [END ANSWER].\n"),
    "has a tag for each effort": _answers(
        _refuses("m.reasoning_content is undefined") + f"<x:think>{_THOUGHT}</x:think>",
        _refuses("reasoning_effort | default('max') not in ('low', 'max')")
        + _either("reasoning_effort == 'low'", "<x:think_fast>", "<x:think>"),
    ),
    "strips its thoughts": _chatml(
        _TURN.replace("m.content", "m.content.split('<aside|>')[-1]") + "{# <|aside> #}"
    ),
    "takes a budget": _answers(
        _either("m.reasoning_content", f"[THINK]{_THOUGHT}[/THINK]"),
        _either("thinking_budget == 0", "[THINK]None.[/THINK]"),
        "Budget: {{ thinking_budget }}. ",
    ),
    "wants parts": _chatml(
        _TURN.replace("{{ m.content }}", "{% for p in m.content %}{{ p.text }}{% endfor %}")
    ),
    "uses words": (
        "{% for m in messages %}### {{ m.role }}:\n{{ m.content }}\n\n{% endfor %}"
        "{% if add_generation_prompt %}### assistant:\n{% endif %}"
    ),
    "none": None,
}
