"""A picture in half blocks. They are plain coloured text, so they work over SSH and in tmux."""

from functools import lru_cache

from tuichat.language.images import Picture
from tuichat.ui.layout.rows import Fragment, Row

COLUMNS, ROWS = 32, 8  # at most


@lru_cache(maxsize=256)
def thumbnail(image: Picture) -> list[Row]:
    """Each cell is two pixels: the upper is its colour, and the lower its background."""
    import PIL.Image

    scale = min(COLUMNS / image.width, 2 * ROWS / image.height)
    columns, rows = max(1, round(image.width * scale)), max(1, round(image.height * scale / 2))
    pixels = image.pixels().resize((columns, 2 * rows), PIL.Image.Resampling.BOX).tobytes()

    def colour(x: int, y: int) -> str:
        start = 3 * (y * columns + x)
        return "#" + pixels[start : start + 3].hex()

    return [
        tuple(Fragment("▀", f"{colour(x, y)}/{colour(x, y + 1)}") for x in range(columns))
        for y in range(0, 2 * rows, 2)
    ]
