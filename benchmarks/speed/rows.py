"""The timed rows that are races: what each asks, and of whom."""

from dataclasses import replace

from benchmarks.speed import work
from benchmarks.speed.race import Race

BARE, BATCHED, PYTHON, SERVER = "bare loop", "bare batched loop", "llama-cpp-python", "llama-server, 8 slots"
STARTED = "llama-cpp-python, started anew"
GUIDANCE = ("Guidance, role blocks", "Guidance, prompt handed over")
GENERATE = ("generate, float32", "generate, bfloat16")


def _writing(title: str, jobs: list[work.Job], *contenders: str) -> Race:
    return Race(title, jobs, contenders, is_cached=True, per_token=True)


RACES = {
    "prose": _writing("Prose", work.PROSE, BARE, "tuichat"),
    "prose-long": _writing("Prose after a long context", [work.LATE_PROSE], BARE, "tuichat"),
    "inspected": _writing("Prose, watched", work.PROSE, BARE, "tuichat, inspected", "tuichat, the app"),
    "copying": _writing("An answer that copies from the prompt", work.COPYING, BARE, "tuichat"),
    "checkpoint": _writing("A safetensors checkpoint", work.BRIEF_PROSE, *GENERATE, "tuichat"),
    "json": Race("A JSON function call", work.CALLS, (PYTHON, "tuichat"), is_cached=True),
    "guidance": Race("A JSON function call", work.CALLS, (*GUIDANCE, SERVER, "tuichat"), is_cached=True),
    "each": Race(
        "Eight rows of prose",
        [work.EIGHT_PROSE],
        ("tuichat, --each in turn", BATCHED, "tuichat, --each"),
        per_token=True,
    ),
    "slots-json": Race("Eight JSON calls", [work.EIGHT_CALLS], (SERVER, "tuichat, --each")),
    "at-once": Race("Eight long prompts at once", [work.PROMPTS["long"]], (PYTHON, "tuichat, eval")),
    "in-turn": Race("Four long prompts in turn", [work.PROMPTS["long"].first(4)], (PYTHON, "tuichat")),
    "longest": Race("One longer prompt", [work.LONGEST], (PYTHON, "tuichat")),
}

# Each feature has a row for each kind of prompt that it can take: "eval-shared", say.
_ONE, _MANY = ("short", "long"), ("short", "long", "shared")
_FEATURES = {
    "gen": ("tuichat, gen", (STARTED,), _ONE, lambda job: job.first(1)),
    "run": ("tuichat, run", (STARTED,), _ONE, lambda job: job.first(1)),
    "app": ("tuichat, the app", (PYTHON,), _ONE, lambda job: replace(job.first(1), max_tokens=96)),
    "vote": ("tuichat, vote", (PYTHON, SERVER), _ONE, lambda job: job.repeated(8)),
    "each": ("tuichat, --each", (PYTHON, SERVER), _MANY, lambda job: job),
    "eval": ("tuichat, eval", (PYTHON, SERVER), _MANY, lambda job: job),
    "serve": ("tuichat, serve", (PYTHON, SERVER), _MANY, lambda job: job),
    # The peers pick a label under a grammar, which is less work: they give no odds.
    "distribution": ("tuichat, --each", (PYTHON, SERVER), _MANY, lambda job: replace(job, schema=work.LABEL)),
}
RACES |= {
    f"{feature}-{kind}": Race(f"{feature}, {kind} prompts", [shaped(work.PROMPTS[kind])], (*peers, ours))
    for feature, (ours, peers, kinds, shaped) in _FEATURES.items()
    for kind in kinds
}
