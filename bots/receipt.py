"""Reads a photo or a PDF of a receipt into a JSON record. A photo needs a model that can see."""

from decimal import Decimal

from pydantic import BaseModel

from tuichat import aside, hole, listen, say, user


class Receipt(BaseModel):
    shop: str
    date: str  # as printed: a small model copies a date well, and converts it badly
    total: Decimal


async def read():
    message = yield listen()
    if not message.files:
        yield say("Attach a receipt: type @ and its path, or give -f FILE.")
        return
    yield user("\nGive this receipt's shop name, date and total, as JSON.")
    receipt = yield hole("receipt", Receipt, temperature=0)
    yield say(receipt.model_dump_json(), add=False)


async def bot():
    while True:
        yield aside(read(), fresh=True)  # so that no receipt sways the next
