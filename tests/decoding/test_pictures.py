"""SmolVLM-256M reads drawn pictures under a mask, on both engines."""

import pytest

from tests.support.llama_source import convert, made_once
from tests.support.seeing import processed
from tests.support.vision import SMOLVLM, drawn
from tests.support.weights import _downloaded
from tuichat import Chat, aside, choice, distribution, hole, image, integer, listen, user, vote
from tuichat.language.generation import Message, ModelOptions, Prompt
from tuichat.models.loader import open_model

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

COLOURS = ["Red", "Green", "Blue"]


async def opened(name):
    return await open_model(str(name), ModelOptions(device="cpu"), lambda progress: None)


@pytest.mark.parametrize("files", ["smolvlm", "smolvlm_ggufs"])
async def test_it_reads_a_number_and_a_colour_and_encodes_each_picture_once(request, files):
    model, seen = await opened(request.getfixturevalue(files)), []

    async def asked(pictures, question, step, found):
        yield user(*pictures, question)
        found.append((yield step))

    async def bot():
        pictures, found = (yield listen(add=False)).images, []
        seen.append(found)
        for question, step in [
            ("What number is this?", hole("number", integer(0, 999))),
            ("What colour is the number?", hole("colour", choice(*COLOURS))),
            ("What colour is the number?", distribution("odds", COLOURS)),
            ("What colour is the number?", vote(hole("sample", choice(*COLOURS), temperature=0.3), n=3)),
        ]:
            yield aside(asked(pictures, question, step, found))

    for number, colour in [(42, "Red"), (17, "Blue")]:
        before = model.engine.vision.encoded_tiles
        async with Chat(bot, model, temperature=0, seed=1) as chat:
            await chat.send("", files=[picture := image(drawn(number, colour))])
            usage = chat.turns[-1].usage
        read, chosen, odds, voted = seen[-1]
        assert (read, chosen, max(odds, key=odds.get), voted.value) == (number, colour, colour, colour)
        cells = [one for one in model.engine.vision.pieces(picture) if isinstance(one, int) and one < 0]
        assert model.engine.vision.encoded_tiles - before == len({cell.tile for cell in cells})
        assert len(cells) < usage.evaluated_tokens < 2 * len(cells)
    await model.close()


@pytest.mark.parametrize("engine", ["transformers", "llama.cpp"])
async def test_with_nothing_set_its_prompt_has_the_processors_tokens(request, cache, engine):
    checkpoint, name = _downloaded(SMOLVLM), SMOLVLM
    if engine == "llama.cpp":
        source = request.getfixturevalue("llama_source")
        name = made_once(cache / "smolvlm-256m-tiled", lambda made: convert(source, checkpoint, made, "q8_0"))
    model = await opened(name)
    assert (model.info.engine, model.info.sees, model.info.converted) == (engine, True, False)
    wide, tall = image(drawn(1, "red", (640, 480))), image(drawn(2, "red", (100, 700)))
    prompt = Prompt(
        (Message("user", [wide, "What?"]), Message("assistant", "One."), Message("user", ["And\n", tall]))
    )
    prompter, own = model._decoder.prompter, processed(checkpoint, prompt)["input_ids"][0].tolist()
    ours, vision = [], model.engine.vision
    for token in prompter.encode_cue(prompter.render(prompt)).tokens:
        if token < 0 and engine == "transformers":  # its tile has the tokens between the parts too
            ours.append(int(vision._inputs(token.tile.image)[1]["input_ids"][0, token.index]))
        else:
            ours.append(token if token >= 0 else model.engine.control_tokens["<image>"])
    assert ours == own and len(own) > 1000
    assert await model.count(prompt) == len(own) + 1  # with the space after "Assistant:"
    assert vision.encoded_tiles == 0
    await model.close()
