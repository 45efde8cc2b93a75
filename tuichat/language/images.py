"""Pictures, in the one form that every model gets: upright 8-bit RGB, as PNG or JPEG, with no metadata."""

import hashlib
import warnings
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from io import BytesIO
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

if TYPE_CHECKING:
    import PIL.Image

PIXEL_LIMIT = 80_000_000  # a larger picture is refused before it is decoded
KEPT_PIXELS = 2048 * 2048  # a larger one is scaled down to this
_TURNS = {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}  # from EXIF's orientation to Pillow's `Transpose`


@dataclass(frozen=True)
class Picture:
    """Two are equal if their bytes are. Its fields are plain JSON, so a tool can take and return one."""

    name: str = field(compare=False)  # for people: no model gets it
    width: int
    height: int
    digest: str = field(repr=False)  # the SHA-256 of `data`, in hex
    url: str = field(compare=False, repr=False)  # a `data:` address. It is last, where the trace cuts JSON

    text = ""  # how it reads as a part of a message's text

    @property
    def data(self) -> bytes:
        return b64decode(self.url.partition(",")[2])

    @property
    def format(self) -> str:
        """png or jpeg."""
        return self.url[len("data:image/") : self.url.index(";")]

    @property
    def label(self) -> str:
        """How the trace shows it among text."""
        return f"⟦{self.name}, {self.width}×{self.height}, {self.digest[:8]}⟧"

    def pixels(self) -> "PIL.Image.Image":
        import PIL.Image

        return PIL.Image.open(BytesIO(self.data))


# Pictures that are in use, by their file's hash and name, so that cases are not decoded again at each save.
_decoded: WeakValueDictionary[tuple[bytes, str], Picture] = WeakValueDictionary()


def is_picture(start: bytes) -> bool:
    """Does a file that starts so claim to be a PNG, a JPEG, a GIF or a WebP?"""
    is_webp = start[:4] == b"RIFF" and start[8:12] == b"WEBP"
    return is_webp or start.startswith((b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a"))


def decode(content: bytes, name: str) -> Picture:
    """Of an animation, the first frame. Raises `ValueError`, with the reason."""
    key = hashlib.sha256(content).digest(), name
    return _decoded.get(key) or _decoded.setdefault(key, _decode(content, name))


def _decode(content: bytes, name: str) -> Picture:
    import PIL.Image

    if not is_picture(content):
        raise ValueError("it is damaged, or no PNG, JPEG, WebP or GIF")
    try:
        # Pillow warns of sizes that are refused here, and of damaged metadata, which is dropped.
        with warnings.catch_warnings(action="ignore"):
            source = PIL.Image.open(BytesIO(content), formats=("PNG", "JPEG", "GIF", "WEBP"))
            if source.width * source.height > PIXEL_LIMIT:
                raise PIL.Image.DecompressionBombError
            if _is_final_jpeg(source, content):
                source.load()
                return _image(content, "jpeg", source.size, name)
            source.draft("RGB", _kept_size(source))  # a JPEG can skip most of the work on a large photo
            return encode(_upright(source), name, is_photo=source.format in ("JPEG", "MPO"))
    except PIL.Image.DecompressionBombError:
        raise ValueError(f"a picture may have {PIXEL_LIMIT:,} pixels") from None
    except Exception as error:  # Pillow's decoders raise many kinds
        raise ValueError("the picture is damaged") from error


def _upright(source: "PIL.Image.Image") -> "PIL.Image.Image":
    """Pillow's `exif_transpose` would write all the tags again, and fail on one that a camera got wrong."""
    import PIL.Image

    turn = _TURNS.get(source.getexif().get(0x0112, 1))
    return source if turn is None else source.transpose(PIL.Image.Transpose(turn))


def encode(pixels: "PIL.Image.Image", name: str, is_photo: bool) -> Picture:
    """A photo becomes a JPEG, since it would be a huge PNG. What is transparent becomes white."""
    import PIL.Image

    if pixels.mode.startswith("I"):  # 16-bit grey, which `convert` would clip and not scale
        pixels = pixels.point(lambda level: level / 257)
    pixels = pixels.convert("RGBA" if pixels.has_transparency_data else "RGB")
    pixels = pixels.resize(_kept_size(pixels), PIL.Image.Resampling.LANCZOS, reducing_gap=3)
    page = PIL.Image.new("RGB", pixels.size, "white")  # a new picture has none of the old one's metadata
    page.paste(pixels, mask=pixels if pixels.mode == "RGBA" else None)
    format, file = "jpeg" if is_photo else "png", BytesIO()
    page.save(file, format, quality=95, subsampling=0, compress_level=3)
    return _image(file.getvalue(), format, page.size, name)


def _kept_size(pixels: "PIL.Image.Image") -> tuple[int, int]:
    scale = min(1, (KEPT_PIXELS / (pixels.width * pixels.height)) ** 0.5)
    return max(1, int(pixels.width * scale)), max(1, int(pixels.height * scale))


def _is_final_jpeg(source: "PIL.Image.Image", content: bytes) -> bool:
    """Is it only pixels, in our form? Then its bytes stay, so a copy that we saved has the same digest."""
    segments = [(marker, len(body)) for marker, body in getattr(source, "applist", ())]
    is_bare = segments == [("APP0", 14)] and content.find(b"\xff\xd9") == len(content) - 2
    return is_bare and source.mode == "RGB" and source.size == _kept_size(source)


def _image(content: bytes, format: str, size: tuple[int, int], name: str) -> Picture:
    url = f"data:image/{format};base64,{b64encode(content).decode()}"
    return Picture(name, *size, hashlib.sha256(content).hexdigest(), url)
