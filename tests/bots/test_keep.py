from tuichat import Chat
from tuichat.testing import ScriptedModel

SOURCE = """
from tuichat import keep, listen, say

NAME = "small"

def load():
    return NAME.upper()

async def bot():
    while True:
        yield listen()
        yield say(keep(load))
"""


async def test_a_changed_constant_that_the_loader_reads_loads_again(tmp_path):
    path = tmp_path / "kept.py"
    path.write_text(SOURCE)
    async with Chat(path, model=ScriptedModel({})) as chat:
        assert await chat.send("Hi") == "SMALL"
        path.write_text(SOURCE.replace("small", "large"))
        await chat.reload()
        assert await chat.send("Hi") == "LARGE"
