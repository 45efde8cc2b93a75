"""A hole whose shape and prompt are built for each message warns after an edit, and only then."""

from tuichat import paths
from tuichat.evaluation.cases import read_cases
from tuichat.evaluation.run import Evaluation, Settings
from tuichat.models.adapter import Adapter, Training, prompt_text, shape_parts
from tuichat.models.pool import ModelPool
from tuichat.testing import ScriptedModel
from tuichat.training.student import Lesson, trained_holes

SOURCE = (paths.SHIPPED_BOTS / "booking.py").read_text()
# A field that lists its options, beside those that follow the message.
SOURCE = SOURCE.replace(
    "if times else None\n", 'if times else None\n        seat: Literal["in", "out"] = "in"\n'
)
UNSEEN = [
    {"turns": [{"input": text, "holes": {"form": {}, "intent": "other"}} for text in ("4", "e", " Hm ")]}
]


async def asked(bot, cases):
    """For each case, its holes with their prompts and turns."""
    model = ScriptedModel({})

    async def take(hole):
        return hole.step, await hole.prompt(model, model), hole.turn

    run = Evaluation(bot, cases, ModelPool(model), Settings(), lambda event: None)
    return [(case, await run.rehearse(case, take)) for case in run.cases]


async def test_the_booking_bot(tmp_path):
    (bot := tmp_path / "booking.py").write_text(SOURCE)
    cases = read_cases(paths.SHIPPED_BOTS / "booking.cases.jsonl")[:3]
    lessons = [
        [
            Lesson(None, step.name, shape_parts(step), prompt_text(prompt), turn)
            for step, prompt, turn in holes
        ]
        for _, holes in await asked(bot, cases)
    ]
    adapter = Adapter(tmp_path, 0, Training("base", trained_holes(cases, lessons), [], []))
    for old, new, expected in [
        ("", "", None),
        ("        guests: L", "        phone: str | None\n        guests: L", "shape of 'form'"),
        ("        time: A", "        hour: A", "shape of 'form'"),
        ('"in", "out"', '"in", "out", "bar"', "shape of 'form'"),
        ('"cancel", "other")', '"cancel", "other", "ask")', "shape of 'intent'"),
        ('Guest: {message}")\n    form', 'Client: {message}")\n    form', "prompt of 'form'"),
        ('{message}")\n    form', '{message}\\nBe exact.")\n    form', "prompt of 'form'"),
        ("Copy what", "Write what", "prompt of 'form'"),
        ('("\\nIntent: "', '("\\nAim: "', "prompt of 'intent'"),
    ]:
        assert old in SOURCE
        source = SOURCE.replace(old, new)
        bot.write_text(source.replace("form.time", "None"))
        ((case, holes),) = await asked(bot, UNSEEN)
        warnings = [adapter.warning(step, prompt, case.turns[turn].input) for step, prompt, turn in holes]
        first = next(filter(None, warnings), None)
        assert (first and first[4:].partition(" changed")[0]) == expected, new
