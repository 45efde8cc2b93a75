"""Draws the cases of the bot `receipt`: `python scripts/draw_receipts.py [FOLDER [SEED]]`."""

import json
import random
import sys
from datetime import date, timedelta
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

SHOPS = (
    "Harbour Bakery", "Maple Market", "Blue Door Cafe", "Corner Grocer",
    "North Street Deli", "Green Basket", "The Tea Room", "Sunrise Foods",
)  # fmt: skip
GOODS = ("Bread", "Coffee", "Apples", "Cheese", "Milk", "Olive oil", "Honey", "Rice", "Soup", "Lemons")
DATE_FORMATS = ("%Y-%m-%d", "%d %b %Y", "%B %d, %Y")
WIDTH, HEIGHT, MARGIN, LINE = 256, 512, 18, 34


def draw(shop: str, day: str, rows: list[tuple[str, int]], tilt: float) -> Image.Image:
    paper = Image.new("L", (WIDTH, HEIGHT), "white")
    pen, font = ImageDraw.Draw(paper), ImageFont.load_default(20)
    pen.text((WIDTH / 2, 50), shop, font=ImageFont.load_default(26), anchor="mm")
    pen.text((WIDTH / 2, 90), day, font=font, anchor="mm")
    for index, (name, cents) in enumerate(rows):
        y = 140 + index * LINE
        if name == "TOTAL":
            pen.line((MARGIN, y - 5, WIDTH - MARGIN, y - 5))
        pen.text((MARGIN, y), name, font=font)
        pen.text((WIDTH - MARGIN, y), f"{cents / 100:.2f}", font=font, anchor="ra")
    pen.text((WIDTH / 2, HEIGHT - 40), "Thank you!", font=font, anchor="mm")
    return paper.rotate(tilt, Image.Resampling.BICUBIC, fillcolor="white").quantize(4)


def main(folder: Path, chance: random.Random) -> None:
    (folder / "receipt.files").mkdir(parents=True, exist_ok=True)
    lines = []
    for number, shop in enumerate(SHOPS, 1):
        day = date(2026, 1, 1) + timedelta(chance.randrange(365))
        rows = [(name, chance.randrange(80, 1500)) for name in chance.sample(GOODS, chance.randint(2, 5))]
        total = sum(cents for _, cents in rows)
        rows.append(("TOTAL", total))
        if number % 2 == 0:  # so that the total is neither the last number nor the largest
            cash = (total // 1000 + 1) * 1000
            rows += [("Cash", cash), ("Change", cash - total)]
        name = f"receipt.files/{number}.png"
        written = day.strftime(DATE_FORMATS[number % len(DATE_FORMATS)])
        draw(shop, written, rows, chance.uniform(-2, 2)).save(folder / name, optimize=True)
        record = {"shop": shop, "date": written, "total": f"{total / 100:.2f}"}
        case = {"id": shop.lower().replace(" ", "-"), "files": [name], "holes": {"receipt": record}}
        lines.append(json.dumps(case) + "\n")
    (folder / "receipt.cases.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    given = sys.argv[1:]
    bots = Path(given[0]) if given else Path(__file__).parents[1] / "bots"
    main(bots, random.Random(given[1] if len(given) > 1 else "0"))
