"""Small seeded models with the files, ports and names that the exporters give to real ones."""

import json
import string

import numpy as np
import onnx

WIDTH = 32
HEADS = 2
HEAD = WIDTH // HEADS

# One token is one character, so equal texts have equal tokens. The models know no others.
LETTERS = string.ascii_lowercase + " "
SPECIAL = ["<|end|>", "<|start|>", "<|en|>", "<|de|>", "<|fr|>", "<|transcribe|>", "<|notimestamps|>"]
TOKENS = [*LETTERS, *SPECIAL]
END, START, *LANGUAGES, TRANSCRIBE, NO_TIMESTAMPS = range(len(LETTERS), len(TOKENS))

SAMPLES = 16000
BANDS = 16
WHISPER_LENGTH = 24
SUPPRESSED = [TOKENS.index(" "), 3, 4]
SUPPRESSED_FIRST = [END, *range(13)]
LONGEST_REPLY = 12


def write_json(path, **fields):
    path.write_text(json.dumps(fields))


def write_tokenizer(folder):
    # A byte-level vocabulary has all 256 bytes. Those that do not print stand as the characters from 256 on.
    printing = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [chr(code) for code in [*printing, *range(256, 512 - len(printing))]]
    known = [token.replace(" ", chr(256 + ord(" "))) for token in TOKENS]
    vocabulary = known + [character for character in alphabet if character not in known]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    write_json(
        folder / "tokenizer.json",
        version="1.0",
        added_tokens=[
            {"id": TOKENS.index(text), "content": text, "special": True, **flags} for text in SPECIAL
        ],
        pre_tokenizer=byte_level,
        decoder=byte_level,
        model={"type": "BPE", "vocab": {text: n for n, text in enumerate(vocabulary)}, "merges": []},
    )


def draw(seed, **shapes):
    random = np.random.default_rng(seed)
    return {name: random.normal(0, 0.35, shape).astype(np.float32) for name, shape in shapes.items()}


def save(path, inputs, outputs, body, weights):
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 18, "com.microsoft": 1]>
        graph ({", ".join(inputs)}) => ({", ".join(outputs)}) {{ {body} }}""")
    constants = weights | {
        "split_shape": np.array([0, 0, HEADS, HEAD]),
        "joined_shape": np.array([0, 0, WIDTH]),
        "one": np.array(1),
        "axis_1": np.array([1]),
        "zero": np.array(0),
        "hidden": np.float32(-1e9),
    }
    used = {name for node in model.graph.node for name in node.input}
    for name in sorted(used & constants.keys()):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(constants[name]), name))
    onnx.save(model, path)


def caches(prefix, length, width=HEAD):
    return [f'float[batch_size, {HEADS}, "{length}", {width}] "{prefix}.{part}"' for part in ("key", "value")]


def heads(result, source, weight):
    return f"""
        {weight}_flat = MatMul({source}, {weight})
        {weight}_split = Reshape({weight}_flat, split_shape)
        "{result}" = Transpose<perm = [0, 2, 1, 3]>({weight}_split)"""


def keys_and_values(cache, source, name):
    return heads(f"{cache}.key", source, f"{name}_k") + heads(f"{cache}.value", source, f"{name}_v")


def extended(present, past, source):
    return f"""{keys_and_values("new", source, "own")}
        "{present}.key" = Concat<axis = 2>("{past}.key", "new.key")
        "{present}.value" = Concat<axis = 2>("{past}.value", "new.value")"""


def attention(name, source, cache, visible=None):
    """Defines `name` as the source plus what it reads from the cache."""
    masked = f"Where({visible}, {name}_scores, hidden)" if visible else f"Identity({name}_scores)"
    return f"""{heads(f"{name}_queries", source, f"{name}_q")}
        {name}_keys = Transpose<perm = [0, 1, 3, 2]>("{cache}.key")
        {name}_scores = MatMul({name}_queries, {name}_keys)
        {name}_masked = {masked}
        {name}_shares = Softmax({name}_masked)
        {name}_read = MatMul({name}_shares, "{cache}.value")
        {name}_rows = Transpose<perm = [0, 2, 1, 3]>({name}_read)
        {name}_joined = Reshape({name}_rows, joined_shape)
        {name} = Add({source}, {name}_joined)"""


def embedded(positions):
    return f"""
        words = Gather(embedding, input_ids)
        places = Gather(position_table, {positions})
        x = Add(words, places)"""


def tied_logits(source):
    # The sine scrambles the state, so that a wrong cache or position shows in the next tokens.
    return f"""
        mixed = MatMul({source}, mixer)
        scrambled = Sin(mixed)
        head = Transpose(embedding)
        logits = MatMul(scrambled, head)"""


def decoder_weights(seed):
    squares = ["mixer", "own_q", "own_k", "own_v", "cross_q", "cross_k", "cross_v"]
    shapes = dict.fromkeys(squares, (WIDTH, WIDTH))
    weights = draw(seed, embedding=(len(TOKENS), WIDTH), position_table=(448, WIDTH), **shapes)
    angles = np.outer(np.arange(448), 0.5 ** np.arange(HEAD // 2)).astype(np.float32)
    return weights | {"cosines": np.cos(angles), "sines": np.sin(angles)}


def write_whisper(folder):
    folder.mkdir()
    frames = SAMPLES // 160
    save(
        folder / "encoder_model.onnx",
        [f"float[batch_size, {BANDS}, {frames}] input_features"],
        [f"float[batch_size, {frames // 2}, {WIDTH}] last_hidden_state"],
        """filtered = Conv<strides = [2], pads = [1, 1]>(input_features, filters)
           bounded = Tanh(filtered)
           last_hidden_state = Transpose<perm = [0, 2, 1]>(bounded)""",
        draw(1, filters=(WIDTH, BANDS, 3)),
    )

    weights = decoder_weights(2)
    tokens = "int64[batch_size, decoder_sequence_length] input_ids"
    logits = f"float[batch_size, decoder_sequence_length, {len(TOKENS)}] logits"
    own = caches("present.0.decoder", "past_decoder_sequence_length + decoder_sequence_length")
    save(
        folder / "decoder_model.onnx",
        [tokens, f"float[batch_size, encoder_sequence_length, {WIDTH}] encoder_hidden_states"],
        [logits, *own, *caches("present.0.encoder", "encoder_sequence_length")],
        embedded("zero")
        + keys_and_values("present.0.decoder", "x", "own")
        + attention("own", "x", "present.0.decoder")
        + keys_and_values("present.0.encoder", "encoder_hidden_states", "cross")
        + attention("cross", "own", "present.0.encoder")
        + tied_logits("cross"),
        weights,
    )
    past = "past_key_values.0"
    save(
        folder / "decoder_with_past_model.onnx",
        [
            tokens,
            *caches(f"{past}.decoder", "past_decoder_sequence_length"),
            *caches(f"{past}.encoder", "encoder_sequence_length"),
        ],
        [logits, *own],
        f'position = Shape<start = 2, end = 3>("{past}.decoder.key")'
        + embedded("position")
        + extended("present.0.decoder", f"{past}.decoder", "x")
        + attention("own", "x", "present.0.decoder")
        + attention("cross", "own", f"{past}.encoder")
        + tied_logits("cross"),
        weights,
    )

    write_tokenizer(folder)
    write_json(
        folder / "preprocessor_config.json",
        sampling_rate=16000,
        n_samples=SAMPLES,
        n_fft=400,
        hop_length=160,
        feature_size=BANDS,
    )
    write_json(
        folder / "generation_config.json",
        decoder_start_token_id=START,
        eos_token_id=END,
        is_multilingual=True,
        lang_to_id={TOKENS[token]: token for token in LANGUAGES},
        task_to_id={"transcribe": TRANSCRIBE},
        no_timestamps_token_id=NO_TIMESTAMPS,
        suppress_tokens=SUPPRESSED,
        begin_suppress_tokens=SUPPRESSED_FIRST,
        max_length=WHISPER_LENGTH,
    )


# Its line breaks and indents vanish only under Jinja's `trim_blocks` and `lstrip_blocks`.
TEMPLATE = """\
{% for message in messages %}
{{ bos_token + message['role'] + ' ' + message['content'] + eos_token }}{% endfor %}
  {% if add_generation_prompt %}
{{ bos_token }}assistant {% endif %}"""


def write_language_model(folder, total_length, extra_inputs, body, cache_width=HEAD):
    folder.mkdir()
    save(
        folder / "model.onnx",
        [
            "int64[batch_size, sequence_length] input_ids",
            f'int64[batch_size, "{total_length}"] attention_mask',
            *extra_inputs,
            *caches("past_key_values.0", "past_sequence_length", cache_width),
        ],
        [
            f"float[batch_size, sequence_length, {len(TOKENS)}] logits",
            *caches("present.0", total_length, cache_width),
        ],
        body + tied_logits("own"),
        decoder_weights(3),
    )
    write_tokenizer(folder)


def write_optimum_chat(folder):
    causal = """
        counts = CumSum<exclusive = 1>(attention_mask, one)
        columns = Unsqueeze(counts, axis_1)
        rows = Transpose(position_ids)
        visible = LessOrEqual(columns, rows)"""
    write_language_model(
        folder,
        "past_sequence_length + sequence_length",
        ["int64[batch_size, sequence_length] position_ids"],
        embedded("position_ids")
        + causal
        + extended("present.0", "past_key_values.0", "x")
        + attention("own", "x", "present.0", "visible"),
    )
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    write_json(folder / "tokenizer_config.json", bos_token="<|start|>", eos_token="<|end|>")
    write_json(folder / "generation_config.json", eos_token_id=END, max_new_tokens=LONGEST_REPLY)


def write_genai_chat(folder):
    body = f"""
        x = Gather(embedding, input_ids)
        queries = MatMul(x, own_q)
        keys = MatMul(x, own_k)
        values = MatMul(x, own_v)
        length = ReduceSum(attention_mask, axis_1)
        last = Sub(length, one)
        last_32 = Cast<to = 6>(last)
        shape = Shape(attention_mask)
        total = Gather(shape, one)
        total_32 = Cast<to = 6>(total)
        read, "present.0.key", "present.0.value" =
            com.microsoft.GroupQueryAttention<num_heads = {HEADS}, kv_num_heads = {HEADS}, do_rotary = 1, scale = 1.0>(
                queries, keys, values, "past_key_values.0.key", "past_key_values.0.value", last_32, total_32,
                cosines, sines)
        own = Add(x, read)"""
    write_language_model(folder, "total_sequence_length", [], body, cache_width="kv_cache_dim")
    tokens = {"bos_token": {"content": "<|start|>"}, "eos_token": "<|end|>"}
    write_json(folder / "tokenizer_config.json", chat_template=TEMPLATE, **tokens)
    write_json(folder / "genai_config.json", model={"eos_token_id": [END]})
    write_json(folder / "generation_config.json", max_new_tokens=LONGEST_REPLY)
