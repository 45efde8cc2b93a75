from dataclasses import dataclass
from enum import Enum

import pytest
from pydantic import BaseModel

from tuichat import Chat, done, hole, listen, say, vote
from tuichat.testing import ScriptedModel


@pytest.mark.parametrize("is_pydantic", [False, True])
async def test_samples_agree_though_each_defines_its_own_record(is_pydantic):
    async def extract():
        class City(Enum):
            ROME = "Rome"
            OSLO = "Oslo"

        class Trip(BaseModel if is_pydantic else object):
            city: City

        yield done((yield hole("trips", list[Trip if is_pydantic else dataclass(Trip)])))

    async def bot():
        yield listen()
        votes = yield vote(extract, n=3)
        yield say(f"{votes.value[0].city.value} {votes.share:.0%}")

    model = ScriptedModel({"trips": ['[{"city": "Rome"}]', '[{"city": "Oslo"}]']})
    async with Chat(bot, model=model) as chat:
        assert await chat.send("Hi") == "Oslo 67%"
