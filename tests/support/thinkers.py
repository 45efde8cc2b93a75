"""A model that thinks in its family's marks. The test names them, so that it can judge what was probed."""

import re
from dataclasses import dataclass

import numpy as np

from tests.support.toy_models import END, fill, prompt_of
from tuichat.models.local import LocalModel
from tuichat.testing.toy import ToyEngine

QUESTION, THOUGHT, ANSWER, BEGUN = "Where?", "Hmm", "Paris", "City:"


@dataclass(frozen=True)
class Habit:
    opener: str = "<think>"
    closer: str = "</think>"  # up to the answer
    direct: str = ""  # what it takes for "no thought", besides the closer
    end: str = ""  # what it writes after the answer


def imitator(template, habit, has_tokens=True):
    """It goes on with the one of its texts that it has got furthest in, and so starts with a thought unless
    the prompt rules that out. Its tags are control tokens, or else it spells them."""
    answer = ANSWER + habit.end + END
    texts = [habit.opener + THOUGHT + habit.closer + answer]
    texts += [start + answer for start in (habit.closer, habit.direct, BEGUN) if start]

    def predict(read):
        turn = read.decode(errors="ignore").rpartition(QUESTION)[2].replace("\n", "")
        turn = turn[1:]  # so that the end of the user's message is not taken for that of a thought
        places = ((end, text) for text in texts for end in range(len(text)) if turn.endswith(text[:end]))
        end, text = max(places, key=lambda place: place[0])
        logits = np.zeros(engine.vocabulary.size, np.float32)
        word = next(word for word in (*tokens, text[end]) if text.startswith(word, end))
        logits[tokens.get(word) or ord(word)] = 50
        return logits

    tags = re.findall(r"<[^<>]+>|\[[^\]]+\]", "".join(vars(habit).values()))
    controls = [tag for tag in tags if tag not in habit.end] if has_tokens else ()
    engine = ToyEngine(predict, [THOUGHT.encode(), ANSWER.encode()], template=template, controls=controls)
    tokens = engine.control_tokens | {word: engine.ids[word.encode()] for word in (THOUGHT, ANSWER)}
    return LocalModel(engine, "imitator", speculates=False)


async def check_thinking(template, habit, has_tokens):
    """Checks the reply in every mode. Returns whether the model thinks by default."""
    model = imitator(template, habit, has_tokens)

    async def thought_before_reply(think, opening=""):
        prompt = prompt_of("s:Be kind.", "u:Hi", "a:Hello.", f"u:{QUESTION}", opening=opening, think=think)
        result = await fill(model, prompt=prompt, max_tokens=30)
        assert (result.text, result.ending, result.thought_cut) == (ANSWER, "model", False), (
            think,
            result.prompt,
        )
        turn = result.prompt.rpartition(QUESTION)[2].replace("\n", "").removesuffix(opening)
        if result.thought:
            assert result.thought.strip().endswith(THOUGHT) and turn.endswith(
                habit.opener + THOUGHT + habit.closer
            ), turn
        elif habit.opener:
            assert not turn.rstrip().endswith(habit.opener), f"A thought is left open: {turn}"
        return bool(result.thought)

    try:
        assert await thought_before_reply(True) and await thought_before_reply(500)
        assert not await thought_before_reply(False)
        assert not await thought_before_reply(None, BEGUN)
        return await thought_before_reply(None)
    finally:
        await model.close()
