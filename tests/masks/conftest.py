import llguidance
import pytest

from tuichat.masks import guidance


@pytest.fixture(scope="session", params=["llama_grammar", "xgrammar_grammar", "llguidance_grammar"])
def judge(request):
    """Each of the engines with which servers enforce GBNF: `judge(gbnf)` is its own test of texts."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def xgrammar_grammar():
    import xgrammar

    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]), max_threads=1)

    def compiled(gbnf):
        grammar = compiler.compile_grammar(gbnf)

        def accepts(text):
            matcher = xgrammar.GrammarMatcher(grammar, terminate_without_stop_token=True)
            return matcher.accept_string(text) and matcher.is_terminated()

        return accepts

    return compiled


@pytest.fixture(scope="session")
def llguidance_grammar():
    """Through llguidance's own reader of GBNF, as vLLM and SGLang use it."""

    def compiled(gbnf):
        matcher = llguidance.LLMatcher(guidance.byte_tokenizer(), llguidance.grammar_from("gbnf", gbnf))
        assert not matcher.is_error(), matcher.get_error()

        def accepts(text):
            tokens = [*text.encode(), guidance.END_OF_BYTES]
            return matcher.deep_copy().validate_tokens(tokens) == len(tokens)

        return accepts

    return compiled


@pytest.fixture(scope="session")
def llama_grammar(tmp_path_factory):
    """`llama_grammar(gbnf)` is llama.cpp's own test of texts, or None if it refuses the grammar."""
    llama = pytest.importorskip("llama_cpp")
    path = tmp_path_factory.mktemp("vocabulary") / "bytes.gguf"
    _write_byte_vocabulary(path)
    llama.llama_backend_init()
    parameters = llama.llama_model_default_params()
    parameters.vocab_only = True
    model = llama.llama_model_load_from_file(bytes(path), parameters)
    vocabulary = llama.llama_model_get_vocab(model)

    def allows(sampler, token):
        data = (llama.llama_token_data * 1)(llama.llama_token_data(token, 0.0, 0.0))
        llama.llama_sampler_apply(sampler, llama.llama_token_data_array(data, 1, -1, False))
        return data[0].logit == 0

    def walk(sampler, text):
        # A whole character a token: on part of one, llama.cpp is only approximate.
        for token in (_FIRST_CHARACTER + CHARACTERS.index(character) for character in text):
            if not allows(sampler, token):
                return False
            llama.llama_sampler_accept(sampler, token)
        return allows(sampler, _END)

    samplers = []

    def compiled(gbnf):
        sampler = llama.llama_sampler_init_grammar(vocabulary, gbnf.encode(), b"root")
        if not sampler:
            return None
        samplers.append(sampler)

        def accepts(text):
            twin = llama.llama_sampler_clone(sampler)
            try:
                return walk(twin, text)
            finally:
                llama.llama_sampler_free(twin)

        return accepts

    yield compiled
    for sampler in samplers:
        llama.llama_sampler_free(sampler)
    llama.llama_model_free(model)


CHARACTERS = "\t\n\r" + "".join(map(chr, range(32, 127))) + "é鱻🦉"
_END, _FIRST_CHARACTER = 2, 3 + 256


def _write_byte_vocabulary(path):
    import gguf

    kinds = gguf.TokenType
    tokens = [("<unk>", kinds.UNKNOWN), ("<s>", kinds.CONTROL), ("</s>", kinds.CONTROL)]
    tokens += [(f"<0x{byte:02X}>", kinds.BYTE) for byte in range(256)]
    tokens += [(character.replace(" ", "▁"), kinds.NORMAL) for character in CHARACTERS]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("llama")
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_eos_token_id(_END)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
