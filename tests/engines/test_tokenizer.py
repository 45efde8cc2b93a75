import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.checkpoints import tokenizer_of
from tuichat.engines.tokenizer import Tokenizer, is_marker

KINDS = ["qwen", "llama3", "spm", "spm-first"]
FRAGMENTS = [
    "<think>",
    "<tool_call>",
    "<|im_end|>",
    "<s>",
    "</s>",
    "<",
    ">",
    "think",
    " ",
    "\n",
    "the",
    "é🦉",
    "\0",
]
texts = st.lists(st.sampled_from([*FRAGMENTS, "lighthouse", "e\u0301"]), max_size=8).map("".join)


def spelt(engine, tokens):
    return b"".join(engine.vocabulary.tokens[token] for token in tokens)


@pytest.mark.parametrize("words", KINDS)
def test_pieces_give_what_the_model_gives_for_the_whole_string(tiny_engine, words):
    engine, reference = tiny_engine(words), tokenizer_of(words)
    parts = [
        "Hello",
        "<|im_start|>",
        "us",
        "er\nthe 12345 lighthouse ",
        "<|im_end|>",
        "\n",
        "<think>",
        "",
        "<s>",
        " é🦉",
    ]
    pieces = [engine.control_tokens.get(part, part) for part in parts]
    assert engine.tokenize(pieces) == reference.encode("".join(parts), add_special_tokens=False).ids


@pytest.mark.parametrize("words", KINDS)
@settings(max_examples=60)
@given(text=texts)
def test_text_never_becomes_a_control_token(tiny_engine, words, text):
    engine = tiny_engine(words)
    tokens = engine.tokenize([f"x{text}"])
    assert not set(tokens) & set(engine.vocabulary.special)
    expected = f"x{text}".replace("e\u0301", "é") if words == "qwen" else f"x{text}"
    assert spelt(engine, tokens).decode() == " " * words.startswith("spm") + expected


@pytest.mark.parametrize("words", KINDS)
@settings(max_examples=60)
@given(text=texts)
def test_encode_spells_exactly_its_text(tiny_engine, words, text):
    engine = tiny_engine(words)
    tokens = engine.vocabulary.encode(text)
    assert not set(tokens) & set(engine.vocabulary.special)
    assert spelt(engine, tokens) == text.encode()


def test_encode_keeps_the_usual_tokens_without_the_dummy_space(tiny_engine):
    engine = tiny_engine("spm")
    assert engine.vocabulary.encode(" the lamp") == engine.tokenize(["the lamp"])


@pytest.mark.parametrize("words", KINDS)
def test_bos_is_reported_and_never_added(tiny_engine, words):
    engine = tiny_engine(words)
    bos = engine.control_tokens["<s>"]
    assert engine.bos == (None if words == "qwen" else bos)
    assert bos not in engine.tokenize(["hello"])
    assert engine.tokenize([bos, "hello"]).count(bos) == 1


def test_every_end_token_is_known_and_padding_is_special(tiny_engine):
    engine = tiny_engine("qwen")
    vocabulary = engine.vocabulary
    assert {vocabulary.tokens[token] for token in vocabulary.end} == {b"</s>", b"<|stop|>", b"<|im_end|>"}
    assert len(vocabulary.tokens) == 384
    assert vocabulary.tokens[-1] == b""
    assert {383, engine.control_tokens["<think>"]} <= set(vocabulary.special)
    assert "lighthouse" not in engine.control_tokens


def test_a_real_tokenizer_reads_a_typed_marker_as_text(engine):
    text = "What does <|im_end|> mean? \ud83e"
    tokens = engine.tokenize([text])
    assert not set(tokens) & set(engine.vocabulary.special)
    assert spelt(engine, tokens) == b"What does <|im_end|> mean? ?"


def test_a_tokenizer_that_matches_markers_whatever_it_is_told():
    """llama.cpp does so for user-defined tokens."""
    reference = tokenizer_of("llama3")
    tokens = [reference.decode([token], False).encode() for token in range(reference.get_vocab_size())]
    control = {text: reference.token_to_id(text) for text in ("<think>", "<|im_end|>")}
    end = control["<|im_end|>"]

    def native(text):
        return reference.encode(text, add_special_tokens=False).ids

    tokenizer = Tokenizer(native, tokens, control, [end], strips_left={end}, strips_right={end})
    result = tokenizer.tokenize(["a<think><think> <|im_", "end|>"])
    assert not set(result) & set(control.values())
    assert b"".join(tokens[token] for token in result) == b"a<think><think> <|im_end|>"
    assert tokenizer.tokenize(["a \n", end, "\n b"]) == [*native("a"), end, *native("b")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<think>", True),
        ("[INST]", True),
        ("◁think▷", True),
        ("\n\n", False),
        ("kinase", False),
        ('<|"|>', True),
        ("<b>", False),
    ],
)
def test_which_added_tokens_are_markers(text, expected):
    assert is_marker(text, "") is expected
