"""A PDF as its text, with a picture of each page that has none."""

from contextlib import closing

from tuichat.language.images import Picture, encode

PAGE_LIMIT = 500
PAGE_PIXELS = 1240 * 1754  # A4 at 150 dots an inch. A page of any size gets as many
LONGEST_SIDE = 8000  # pixels, for a page as narrow as a till roll


def read(content: bytes, name: str, most_pictures: int) -> tuple[str, tuple[Picture, ...]]:
    """Raises `ValueError`, with the reason."""
    import pypdfium2 as pdfium

    try:
        with closing(pdfium.PdfDocument(content)) as document:
            if len(document) > PAGE_LIMIT:
                raise ValueError(f"it has {len(document):,} pages, and a PDF may have {PAGE_LIMIT}")
            document.init_forms()
            for page in document if document.formenv else ():
                page.flatten()  # so that what was filled in is part of the page, once that is loaded again
                page.close()
            texts = [page.get_textpage().get_text_bounded().strip() for page in document]
            scans = [index for index, text in enumerate(texts) if not text]
            if len(scans) > most_pictures:
                raise ValueError(
                    f"{len(scans)} of its pages have no text, and a message may have {most_pictures} pictures"
                )
            pictures = []
            for number, index in enumerate(scans, 1):
                width, height = document[index].get_size()
                scale = min((PAGE_PIXELS / (width * height)) ** 0.5, LONGEST_SIDE / max(width, height))
                pixels = document[index].render(scale).to_pil()
                pictures.append(encode(pixels, f"{name}, page {index + 1}", is_photo=True))
                texts[index] = f"[Page {index + 1} is picture {number} of this file.]"
    except pdfium.PdfiumError as error:
        is_locked = error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY)
        raise ValueError("the PDF is locked with a password" if is_locked else "the PDF is damaged") from None
    text = "" if len(scans) == len(texts) else "\n\n".join(texts)
    # PDFium writes a hyphen that ends a line as U+0002.
    return text.replace("\r\n", "\n").replace("\x02", "-"), tuple(pictures)
