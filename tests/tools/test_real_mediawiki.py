"""The `wikipedia` tool against Debian's MediaWiki, on sqlite and a loopback port."""

import os
import subprocess
from pathlib import Path
from xml.sax.saxutils import escape

import pytest

from tests.support.real_servers import _free_port, _running
from tuichat import ToolError
from tuichat.tools import wikipedia_at

PLACES = [Path(__file__).parents[2] / ".venv/mediawiki", Path("/usr/share/mediawiki")]
MEDIAWIKI = next((place for place in PLACES if place.is_dir()), None)

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not MEDIAWIKI, reason="no MediaWiki: see .ci/run")]

PAGES = {
    **{f"Radar station {number}": "A building." for number in range(8)},
    "Radar": "'''Radar''' finds [[object]]s by radio.\n== History ==\nWatson-Watt built one in 1935.",
    "Basketball": "A team sport that James Naismith invented.",
    "Mercury": "Mercury may refer to:\n* [[Mercury (planet)]]",
    "Mercury (planet)": "The planet nearest the Sun.",
    "Hoops": "Hoops may refer to:\n* [[Hula hoop]]\n* [[Basketball]]",
    "Roundball": "#REDIRECT [[Basketball#Rules]]",
    "Ouroboros": "#REDIRECT [[Ouroboros]]",
    "Zürich": "Eine Stadt & ein See.",
    "AT&T": "A company.",
}
SETTINGS = """
$wgPingback = false;
wfLoadExtension('TextExtracts', "$IP/extensions-core/TextExtracts/extension.json");
// What Wikipedia's Disambiguator extension does, which Debian lacks.
$wgHooks['ParserAfterTidy'][] = function ($parser, &$text) {
    if (str_contains($text, 'may refer to')) $parser->getOutput()->setPageProperty('disambiguation', '');
};
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("mediawiki"), f"127.0.0.1:{_free_port()}"
    settings, url = folder / "LocalSettings.php", f"http://{address}"
    environment = {"PATH": os.environ["PATH"], "MW_CONFIG_FILE": str(settings), "TMPDIR": str(folder)}

    def maintain(script, *arguments, text=""):
        command = ["php", MEDIAWIKI / "maintenance" / script, *arguments]
        subprocess.run(command, env=environment, input=text.encode(), check=True)

    places = [f"--dbpath={folder}", f"--confpath={folder}", f"--server={url}", "--scriptpath="]
    maintain("install.php", "--dbtype=sqlite", "--pass=only-for-this-test", *places, "Test", "Admin")
    settings.write_text(settings.read_text() + SETTINGS)
    pages = "".join(
        f"<page><title>{escape(title)}</title><revision><text>{escape(text)}</text></revision></page>"
        for title, text in PAGES.items()
    )
    maintain("importDump.php", text=f"<mediawiki>{pages}</mediawiki>")
    with _running(["php", "-S", address, "-t", MEDIAWIKI], f"{url}/api.php", folder / "log", environment):
        yield url


@pytest.fixture
def wikipedia(site, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return wikipedia_at(api_url=f"{site}/api.php")


async def test_an_article_is_plain_text_and_its_exact_title_wins(site, wikipedia):
    article = await wikipedia("radar")
    assert (article.title, article.url) == ("Radar", f"{site}/index.php/Radar")
    assert article.summary == "Radar finds objects by radio."
    assert "1935" in article.find("Watson") and len(article.others) == 5


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("term", "title"),
    [
        ("Naismith", "Basketball"),
        ("roundball", "Basketball"),
        ("mercury", "Mercury (planet)"),
        ("Mercury (planet)", "Mercury (planet)"),
        ("hoops", "Basketball"),
        ("zürich", "Zürich"),
        ("AT&T", "AT&T"),
        ("ouroboros", None),
        ("zorblax", None),
        ("[zorb|lax]#", None),
    ],
)
async def test_a_term_leads_to_its_article(wikipedia, term, title):
    article = await wikipedia(term)
    assert (article and article.title) == title


async def test_a_url_that_is_not_the_api_says_so(site, wikipedia):
    with pytest.raises(ToolError, match=r"ends in api\.php"):
        await wikipedia_at(api_url=f"{site}/load.php")("radar")
