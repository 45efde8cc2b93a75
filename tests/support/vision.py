"""Models that see, and pictures to show them."""

import json
from io import BytesIO

import pytest

from tests.support.llama_source import convert, made_once
from tests.support.weights import _downloaded

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


def drawn(number, colour, size=(512, 512)):
    """A PNG of a large number in that colour, on white."""
    from PIL import Image, ImageDraw, ImageFont

    page, file = Image.new("RGB", size, "white"), BytesIO()
    middle, font = (size[0] / 2, size[1] / 2), ImageFont.load_default(max(1, min(size) // 2))
    ImageDraw.Draw(page).text(middle, str(number), colour, font, anchor="mm")
    page.save(file, "png")
    return file.getvalue()


def with_longest_edge(checkpoint, folder, edge):
    """SmolVLM scales every picture to 2,048 pixels, in up to 17 tiles of 512. This copy takes fewer."""
    for file in checkpoint.iterdir():
        if file.name == "preprocessor_config.json":
            settings = json.loads(file.read_text()) | {"size": {"longest_edge": edge}}
            (folder / file.name).write_text(json.dumps(settings))
        else:
            (folder / file.name).symlink_to(file)
    return folder


@pytest.fixture(scope="session")
def smolvlm(tmp_path_factory):
    """The checkpoint, set to one tile a picture; llama.cpp then takes two. For tests that are marked slow."""
    return with_longest_edge(_downloaded(SMOLVLM), tmp_path_factory.mktemp("smolvlm"), 512)


@pytest.fixture(scope="session")
def smolvlm_ggufs(smolvlm, llama_source, cache):
    """A folder with the same as model-q8_0.gguf and mmproj-model-q8_0.gguf, kept between runs."""
    return made_once(cache / "smolvlm-256m", lambda folder: convert(llama_source, smolvlm, folder, "q8_0"))
