"""Writes an article on a topic, as JSON with a title, a URL slug and a body."""

from pydantic import BaseModel, Field

from tuichat import answer, listen, system


class Article(BaseModel):
    title: str = Field(min_length=3, max_length=100)
    slug: str = Field(pattern=r"^[a-z0-9]{1,20}(-[a-z0-9]{1,20}){0,9}$")
    body: str = Field(min_length=200)


async def bot():
    yield system(
        "You write a short article on the user's topic, as JSON with three keys: "
        "title, slug (for its URL, like-this-one) and body (one paragraph of plain text)."
    )
    while True:
        yield listen()
        yield answer(Article, repeat_penalty=1.1)
