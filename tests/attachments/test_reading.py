"""Pictures and PDFs as people save them, and those that are refused."""

import pickle
import struct
import subprocess
import sys
from io import BytesIO
from zlib import crc32

import pytest
from PIL import Image, ImageChops, ImageOps, ImageStat, PngImagePlugin

from tests.support.files import BLUE, RED, WHITE, flag, pdf, saved
from tuichat import AttachmentError, image
from tuichat.language.attachments import FILE_LIMIT, IMAGE_LIMIT, as_message
from tuichat.language.images import KEPT_PIXELS
from tuichat.language.pdf import PAGE_LIMIT

ORIENTATION, MAKE, RESOLUTION, GPS = 0x0112, 0x010F, 0x011A, 0x8825


@pytest.fixture
def attach(tmp_path):
    def attached(content, name="file"):
        (tmp_path / name).write_bytes(content)
        return as_message("Why?", [name], tmp_path)

    return attached


def exif(orientation):
    tags = Image.Exif()
    tags[ORIENTATION], tags[MAKE] = orientation, "SECRET"
    tags.get_ifd(GPS)[2] = (51.0, 30.0, 0.0)
    return tags


def assert_flag(picture, left=RED, right=BLUE):
    pixels = picture.pixels()
    assert (pixels.mode, pixels.size, (picture.width, picture.height)) == ("RGB", (64, 32), (64, 32))
    assert [*pixels.getpixel((8, 16)), *pixels.getpixel((56, 16))] == pytest.approx([*left, *right], abs=8)


def see_through():
    picture = flag().convert("RGBA")
    picture.paste((0, 0, 0, 0), (32, 0, 64, 32))
    return picture


def deep_grey():
    picture = Image.new("I;16", (64, 32), 0xC0C0)
    picture.paste(Image.new("I;16", (32, 32), 0x4040))
    return picture


ANIMATED = {"save_all": True, "append_images": [flag(BLUE, RED)]}
SAVED = {
    "png": (saved(flag()), RED, BLUE),
    "jpeg": (saved(flag(), "JPEG"), RED, BLUE),
    "progressive": (saved(flag(), "JPEG", progressive=True), RED, BLUE),
    "cmyk": (saved(flag().convert("CMYK"), "JPEG"), RED, BLUE),
    "grey jpeg": (saved(flag(WHITE, "black").convert("L"), "JPEG"), WHITE, (0, 0, 0)),
    "phone's pair": (saved(flag(), "MPO", **ANIMATED), RED, BLUE),
    "webp": (saved(flag(), "WEBP"), RED, BLUE),
    "palette": (saved(flag().quantize()), RED, BLUE),
    "one bit": (saved(flag(WHITE, "black").convert("1")), WHITE, (0, 0, 0)),
    "16 bits": (saved(deep_grey()), (64,) * 3, (192,) * 3),
    "alpha": (saved(see_through()), RED, WHITE),
    "grey alpha": (saved(see_through().convert("LA")), (87,) * 3, WHITE),
    "colour key": (saved(flag(), transparency=BLUE), RED, WHITE),
    "clear gif": (saved(see_through(), "GIF"), RED, WHITE),
    "clear webp": (saved(see_through(), "WEBP"), RED, WHITE),
    **{f"animated {kind}": (saved(flag(), kind, **ANIMATED), RED, BLUE) for kind in ("GIF", "PNG", "WEBP")},
}


@pytest.mark.parametrize(("content", "left", "right"), SAVED.values(), ids=SAVED)
def test_a_picture_looks_the_same_however_it_was_saved(attach, content, left, right):
    message = attach(content, "wrong name.txt")
    [picture] = message.images
    assert_flag(picture, left, right)
    assert message == "Why?" and image(picture.data) == picture


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(10))
def test_a_photo_is_turned_as_its_exif_says(format, orientation):
    stored = flag()
    stored.paste(WHITE, (0, 0, 64, 16))  # so that no two turns look alike
    content = saved(stored, format, exif=exif(orientation))
    got, expected = image(content).pixels(), ImageOps.exif_transpose(Image.open(BytesIO(content)))
    assert got.size == expected.size and max(ImageStat.Stat(ImageChops.difference(got, expected)).mean) < 4


def test_a_tag_of_the_wrong_type_does_not_spoil_a_photo():
    tags = struct.pack("<H" + "HHI4s" * 2 + "I", 2, ORIENTATION, 3, 1, b"\6", RESOLUTION, 2, 3, b"72", 0)
    stored = flag().transpose(Image.Transpose.ROTATE_90)
    assert_flag(image(saved(stored, "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0" + tags)))


def test_no_metadata_is_left():
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Author", "SECRET")
    for content in (
        *(saved(flag(), format, exif=exif(1)) for format in ("JPEG", "PNG", "WEBP")),
        *(saved(flag(), format, comment=b"SECRET") for format in ("JPEG", "GIF")),
        saved(flag(), "JPEG", xmp=b"SECRET"),
        saved(flag(), "JPEG") + saved(flag(), "JPEG", exif=exif(1)),
        saved(flag(), pnginfo=notes),
    ):
        picture = image(content)
        assert b"SECRET" in content and b"SECRET" not in picture.data and not picture.pixels().getexif()


def test_a_large_photo_is_scaled_down_in_proportion():
    picture = image(saved(flag(size=(4000, 3000)), "JPEG", exif=exif(6)))
    assert picture.width * picture.height == pytest.approx(KEPT_PIXELS, rel=0.01)
    assert picture.width / picture.height == pytest.approx(3 / 4, rel=0.01) and image(picture.data) == picture


def claiming(width, height):
    """A PNG that is only a header: to decode it would be to find it damaged."""
    content = saved(flag())
    header = b"IHDR" + width.to_bytes(4) + height.to_bytes(4) + content[24:29]
    return content[:12] + header + crc32(header).to_bytes(4) + content[33:]


LOCK = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'1' * 64}> /U <{'2' * 64}> >> /ID [<00> <00>]"
REFUSED = {
    **{
        f"half a {kind}": (saved(Image.effect_noise((64, 64), 64).convert("RGB"), kind)[:-900], "is damaged")
        for kind in ("PNG", "JPEG", "GIF", "WEBP")
    },
    "large": (claiming(10_000, 9_000), "80,000,000 pixels"),
    "huge": (claiming(60_000, 60_000), "80,000,000 pixels"),
    "tiff": (saved(flag(), "TIFF"), "no PNG, JPEG, WebP, GIF or PDF"),
    "half a pdf": (pdf("One")[:60], "the PDF is damaged"),
    "locked": (pdf("One", trailer=LOCK), "locked with a password"),
    "long": (pdf(*["A"] * (PAGE_LIMIT + 1)), f"a PDF may have {PAGE_LIMIT}"),
    "long scan": (pdf(*[None] * (IMAGE_LIMIT + 1)), f"may have {IMAGE_LIMIT} pictures"),
}


@pytest.mark.parametrize(("content", "reason"), REFUSED.values(), ids=REFUSED)
def test_a_bad_file_is_refused_by_name(attach, content, reason):
    with pytest.raises(AttachmentError, match=f"^scan cannot be attached: .*{reason}"):
        attach(content, "scan")


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>"])
@pytest.mark.parametrize("name", ["photo.JPG", "bill.pdf"])
def test_a_failed_download_is_not_taken_for_text(attach, content, name):
    with pytest.raises(AttachmentError, match=f"^{name} cannot be attached: .*damaged"):
        attach(content, name)


def test_a_very_narrow_page_is_drawn(attach):
    [page] = attach(pdf(None).replace(b"200 400]", b"14400 3]")).images
    assert page.width == 8000


def test_too_many_bytes_or_pictures_are_refused(attach):
    with pytest.raises(AttachmentError, match="50,000,000 bytes"):
        attach(saved(flag()).ljust(FILE_LIMIT + 1))
    with pytest.raises(AttachmentError, match=f"may have {IMAGE_LIMIT} pictures"):
        as_message("", [saved(flag((level, 0, 0))) for level in range(IMAGE_LIMIT + 1)])


@pytest.mark.parametrize("sideways", [{}, {"page": "/Rotate 90", "place": "0 1 -1 0 30 20 Tm"}])
def test_a_pdf_is_its_text_and_a_page_with_none_is_a_picture(attach, sideways):
    message = attach(pdf("Café) Tj T* (12.50", None, "Last", **sideways), "bill.pdf")
    assert message.files[0].text == "Café\n12.50\n\n[Page 2 is picture 1 of this file.]\n\nLast"
    [scan] = message.images
    assert scan.pixels().getpixel((9, 9)) == pytest.approx((255, 0, 0), abs=4)
    assert (scan.width > scan.height) == bool(sideways)


def test_a_pdf_s_text_has_what_was_filled_in_and_whole_words(attach):
    field = "<< /Subtype /Widget /FT /Tx /T (who) /V (Ada) /DA (/F 12 Tf) /Rect [20 300 120 320] /F 4 >>"
    form = "/AcroForm << /Fields [4 0 R] /DR << /Font << /F 3 0 R >> >> >>"
    content = pdf("A well-) Tj T* (known name:", more=[field], page="/Annots [4 0 R]", catalog=form)
    assert attach(content).files[0].text.split() == ["A", "well-known", "name:", "Ada"]


@pytest.mark.parametrize("name", ["bill.JPG", "bill.txt", "bill"])
def test_a_pdf_is_known_by_its_content(attach, name):
    assert attach(pdf("One"), name).files[0].text == "One"


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
@pytest.mark.parametrize("way", ["1 0 0 1", "0 1 -1 0", "-1 0 0 -1", "0 -1 1 0"])
def test_a_turned_page_is_read_in_order(attach, rotation, way):
    content = pdf(
        "One ) Tj (two) Tj T* (three ) Tj (four", page=f"/Rotate {rotation}", place=f"{way} 99 99 Tm"
    )
    assert attach(content).files[0].text == "One two\nthree four"


def test_a_blank_page_among_text_is_no_picture(attach):
    message = attach(pdf("One", *[" "] * (IMAGE_LIMIT + 1), "Two"))
    assert (message.files[0].text, message.images) == ("One\n\nTwo", ())


def test_a_note_typed_onto_a_page_joins_its_text_and_does_not_hide_a_scan(attach):
    drawn = "BT /F 12 Tf 2 5 Td (Ada) Tj ET"
    note = "<< /Subtype /FreeText /F 4 /Rect [20 300 120 320] /AP << /N 5 0 R >> >>"
    look = f"<< /BBox [0 0 100 20] /Resources << /Font << /F 3 0 R >> >> /Length {len(drawn)} >>"
    more = [note, f"{look}\nstream\n{drawn}\nendstream"]
    content = pdf("Name:", None, more=more, page="/Annots [4 0 R]", place="20 820 Td")
    # The pages inherit a size that is taller than US Letter.
    content = content.replace(b"/MediaBox [0 0 200 400]", b"").replace(
        b"/Kids", b"/MediaBox [0 0 595 842] /Kids"
    )
    assert attach(content).files[0].text == "Name:\nAda\n\n[Page 2 is picture 1 of this file.]"


def test_messages_with_other_pictures_differ():
    red, blue = (as_message("Why?", [saved(flag(colour))]) for colour in (RED, BLUE))
    assert red != blue and red == pickle.loads(pickle.dumps(red)) and len({red, blue}) == 2


def test_the_libraries_load_only_for_a_picture():
    code = "import sys, tuichat.api, tuichat.ui.app; print({'PIL', 'pypdfium2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
