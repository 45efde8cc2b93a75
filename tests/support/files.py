"""Pictures and PDFs, made in memory."""

from io import BytesIO

from PIL import Image

RED, BLUE, WHITE = (220, 30, 30), (30, 30, 220), (255, 255, 255)


def flag(left=RED, right=BLUE, size=(64, 32)):
    picture = Image.new("RGB", size, right)
    picture.paste(left, (0, 0, size[0] // 2, size[1]))
    return picture


def saved(picture, format="PNG", **options):
    file = BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def pdf(*pages, page="", catalog="", trailer="", more=(), place="20 370 Td"):
    """A page is a line of text, or None for a red one without any. The objects in `more` are 4 and on."""
    first = 4 + len(more)
    kids = " ".join(f"{first + 2 * index} 0 R" for index in range(len(pages)))
    objects = [
        f"<< /Type /Catalog /Pages 2 0 R {catalog} >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>",
        *more,
    ]
    for text in pages:
        drawn = f"BT /F 12 Tf 14 TL {place} ({text}) Tj ET" if text else "1 0 0 rg 0 0 200 400 re f"
        objects += [
            f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 200 400] /Contents {len(objects) + 2} 0 R "
            f"/Resources << /Font << /F 3 0 R >> >> {page} >>",
            f"<< /Length {len(drawn)} >>\nstream\n{drawn}\nendstream",
        ]
    body, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, one in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{one}\nendobj\n"
    end = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R {trailer} >>\nstartxref\n{len(body)}\n%%EOF\n"
    return (body + table + end).encode("latin-1")
