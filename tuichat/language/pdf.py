"""A PDF as its text, with a picture of each page that has none."""

import math
import threading
from contextlib import closing
from statistics import mode
from typing import Any

from tuichat.language.images import Picture, encode

PAGE_LIMIT = 500
PAGE_PIXELS = 1240 * 1754  # A4 at 150 dots an inch. A page of any size gets as many
LONGEST_SIDE = 8000  # pixels, for a page as narrow as a till roll

_reading = threading.Lock()  # PDFium is not thread-safe, even for two documents


def read(content: bytes, name: str, most_pictures: int) -> tuple[str, tuple[Picture, ...]]:
    """Raises `ValueError`, with the reason."""
    import pypdfium2 as pdfium

    try:
        with _reading, closing(pdfium.PdfDocument(content)) as document:
            if len(document) > PAGE_LIMIT:
                raise ValueError(f"it has {len(document):,} pages, and a PDF may have {PAGE_LIMIT}")
            document.init_forms()
            texts = [_text(document, index) for index in range(len(document))]
            has_text, scans = any(texts), [index for index, text in enumerate(texts) if not text]
            if has_text:  # a blank page between chapters is no reason to need a model that sees
                scans = [index for index in scans if not _is_blank(document[index])]
            if len(scans) > most_pictures:
                raise ValueError(
                    f"{len(scans)} of its pages have no text, and a message may have {most_pictures} pictures"
                )
            pictures = []
            for number, index in enumerate(scans, 1):
                pixels = _drawn(document[index], PAGE_PIXELS)
                pictures.append(encode(pixels, f"{name}, page {index + 1}", is_photo=True))
                texts[index] = f"[Page {index + 1} is picture {number} of this file.]"
    except pdfium.PdfiumError as error:
        is_locked = error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY)
        raise ValueError("the PDF is locked with a password" if is_locked else "the PDF is damaged") from None
    text = "\n\n".join(filter(None, texts)) if has_text else ""
    # PDFium writes a hyphen that ends a line as U+0002.
    return text.replace("\r\n", "\n").replace("\x02", "-"), tuple(pictures)


def _text(document: Any, index: int) -> str:
    """With what was filled in or typed onto the page. Empty if that is all, as on a scanned form."""
    from pypdfium2 import raw

    page = document[index]
    if not (own := page.get_textpage()).get_text_bounded().strip():
        return ""
    # PDFium orders the text as it is shown, so the page is turned until most of its letters stand upright.
    count = own.count_chars()
    angles = (raw.FPDFText_GetCharAngle(own, at) for at in range(0, count, count // 50 + 1))
    page.set_rotation(mode(-round(angle / math.pi * 2) % 4 for angle in angles) * 90)
    page.set_mediabox(*page.get_bbox())  # or flattening takes a size that the page inherits for US Letter
    raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
    page.close()  # its fields and notes are part of it once it is loaded again
    return str(document[index].get_textpage().get_text_bounded().strip())


def _is_blank(page: Any) -> bool:
    from pypdfium2 import raw

    has_image = any(page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))  # which would be slow to draw
    return not has_image and _drawn(page, PAGE_PIXELS // 16).convert("L").getextrema() == (255, 255)


def _drawn(page: Any, pixels: int) -> Any:
    width, height = page.get_size()
    return page.render(min((pixels / (width * height)) ** 0.5, LONGEST_SIDE / max(width, height))).to_pil()
