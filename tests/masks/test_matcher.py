import gc
import weakref
from itertools import product
from random import Random

import pytest

from tests.support.masks import CONTROL, END, PADDING, TOKENS, VOCABULARY, after, encode, spelt, wander
from tuichat.language.errors import ShapeError
from tuichat.language.shapes import as_shape, choice, contains, grammar, length, regex, schema, words
from tuichat.masks.errors import MaskError
from tuichat.masks.matcher import Matcher
from tuichat.masks.vocabulary import Vocabulary

PERSON = schema(
    {"properties": {"name": {"type": "string"}, "ok": {"type": "boolean"}}, "required": ["name", "ok"]}
)


def token(text):
    return TOKENS.index(text.encode())


def takes(shape, text, **options):
    try:
        return after(shape, text, **options).can_end
    except MaskError:
        return False


@pytest.mark.parametrize("shape", [as_shape(str), ~contains("x"), ~choice("a") & ~choice("b")], ids=repr)
def test_special_tokens_padding_and_broken_utf8_are_never_allowed(shape):
    matcher = after(shape)
    for forbidden in (CONTROL, PADDING, 0xFF, 0x80, 0xC0, len(TOKENS), len(TOKENS) + 5):
        assert not matcher.allows(forbidden)
    assert not matcher.allowed()[[CONTROL, PADDING, 0xFF, 0x80, 0xC0]].any()
    matcher.consume(0xED)
    assert not matcher.can_end
    assert not matcher.allows(0xA0)  # the start of a surrogate


def test_the_end_token_is_allowed_only_where_the_text_can_end():
    matcher = after(choice("1", "10", "100"))
    seen = []
    for byte in b"100":
        seen.append((matcher.allows(END), bool(matcher.allowed()[END]), matcher.must_end))
        matcher.consume(byte)
    assert seen == [(False, False, False), (True, True, False), (True, True, False)]
    assert matcher.must_end
    assert matcher.allowed().nonzero()[0].tolist() == [END]


def test_the_mask_agrees_with_asking_token_by_token():
    random = Random(0)
    for shape in (words(2, 3), regex(r"\w+ing"), PERSON, grammar('root ::= "(" root* ")"')):
        matcher = after(shape)
        for _ in range(12):
            if not matcher.forced():
                assert matcher.allowed().tolist() == [matcher.allows(one) for one in range(len(TOKENS))]
            wander(matcher, random, 1)


def test_a_forbidden_token_raises_and_spoils_nothing():
    matcher = after(choice("ab"))
    with pytest.raises(MaskError, match="not allowed"):
        matcher.consume(ord("x"))
    assert spelt(matcher.ending(5)) == b"ab"


def test_a_copy_goes_its_own_way():
    matcher = after(choice("ab", "cd"))
    twin = matcher.copy()
    twin.consume(ord("c"))
    assert (spelt(twin.ending(9)), spelt(matcher.ending(9))) == (b"d", b"ab")


def test_forced_tokens_hold_back_a_tail_that_could_merge():
    matcher = after(PERSON, '{"name": "x"')
    assert spelt(matcher.forced()) == b', "ok'
    assert spelt(after(PERSON, '{"').forced()) == b"name"  # the next token may hold the start of the value
    assert spelt(after(regex("x re[dx]")).forced()) == b"x"  # " red" is one token


def test_healed_text_comes_first_and_merges_with_the_value():
    matcher = after(choice("red", "blue"), healed=b" ")
    assert {TOKENS[one] for one in matcher.allowed().nonzero()[0]} == {b" ", b" red", b" blue"}
    assert not after(as_shape(str), healed=b":").can_end
    assert after(as_shape(str), healed=b":").allows(token("://"))
    assert spelt(after(as_shape(int), "a", healed=b"ab").ending(9)) == b"b0"


@pytest.mark.parametrize("cut", [1, 2, 3])
def test_healed_text_may_be_the_tail_of_a_character(cut):
    healed = "🦉 ".encode()[cut:]
    assert spelt(after(choice("x"), healed=healed).ending(9)) == healed + b"x"


def test_a_stop_phrase_is_masked_until_the_shape_can_end():
    assert not after(length(10, 80), "red ST", stop=["STOP"]).allows(token("OP"))
    assert after(length(3, 80), "red ST", stop=["STOP"]).allows(token("OP"))
    assert after(regex("[a-z]+"), "plum", stop=[";", ")", "'"]).allows(token("');"))
    assert spelt(after(length(1, 4), "red ST", stop=["STOP"]).ending(9)) == b"OP"


def test_stops_that_leave_no_text_are_refused():
    with pytest.raises(MaskError, match="ended early"):
        after(choice("a.b"), stop=["."])


def test_stops_mean_the_first_phrase_to_be_complete():
    def cut(text, stop, stop_at):
        for end in range(len(text) + 1):
            if found := [phrase for phrase in stop + stop_at if text[:end].endswith(phrase)]:
                phrase = max(found, key=len)
                return text[: end - len(phrase)] if phrase in stop else text[:end]
        return text

    random = Random(1)
    texts = ["".join(letters) for size in range(6) for letters in product("ab", repeat=size)]
    for _ in range(60):
        shape = random.choice([length(2, 3), regex("a*b?"), contains("ab"), ~contains("aa")])
        phrases = random.sample(texts[1:15], 3)
        split = random.randrange(4)
        stop, stop_at = phrases[:split], phrases[split:]
        for text in texts:
            expected = shape.accepts(cut(text, stop, stop_at))
            assert takes(shape, text, stop=stop, stop_at=stop_at) == expected, (shape, stop, stop_at, text)


def test_a_character_that_the_model_has_only_as_bytes_is_reachable():
    matcher = after(choice("鱻", "鱼"))
    assert spelt(matcher.forced()) == "鱻".encode()[:2]
    assert takes(choice("鱻", "no"), "鱻")


def test_a_byte_that_the_model_lacks_is_an_error_not_a_wrong_token():
    vocabulary = Vocabulary([b"a", b"<end>"], {1}, [1], lambda text: [0] * text.count("a"))
    matcher = Matcher(vocabulary, choice("ab").constraint)
    assert matcher.forced() == [0]
    matcher.consume(0)
    with pytest.raises(MaskError, match="no token"):
        matcher.allowed()


def test_tokenize_spells_partial_characters_and_what_encode_would_change():
    assert VOCABULARY.tokenize(b"\xa6\x89 red\xf0\x9f") == [0xA6, 0x89, token(" red"), 0xF0, 0x9F]
    lowering = Vocabulary(TOKENS, {END, CONTROL}, [END], lambda text: encode(text.lower()))
    assert spelt(lowering.tokenize(b"Red <ctl>")) == b"Red <ctl>"
    assert CONTROL not in lowering.tokenize(b"Red <ctl>")


def test_a_vocabulary_is_freed():
    vocabulary = Vocabulary(TOKENS, {END, CONTROL}, [END], encode)
    Matcher(vocabulary, PERSON.constraint).forced()
    alive = weakref.ref(vocabulary)
    del vocabulary
    gc.collect()
    assert alive() is None


def test_a_limit_inside_the_matcher_is_an_error_and_does_not_last():
    shape = regex("a?" * 999)
    with pytest.raises(ShapeError, match="too complex"):
        shape.accepts("a" * 900)
    assert shape.accepts("a")
    assert after(shape, "aa").can_end
