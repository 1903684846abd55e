"""Writes a language model of random weights, for a real llama-server to load.

It knows nothing, so an answer of its is valid only if the server enforces the schema. Given
``words``, it says just those, whatever it is asked.
"""

import gguf
import numpy as np

WIDTH, HEADS = 64, 4
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SPECIAL = ["<unk>", "<|im_start|>", "<|im_end|>"]
TOKENS = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256))]


def write(path, words=()):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(4096)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list([*TOKENS, *words])
    kinds = [gguf.TokenType.CONTROL] * len(SPECIAL) + [gguf.TokenType.BYTE] * 256
    writer.add_token_types(kinds + [gguf.TokenType.NORMAL] * len(words))
    writer.add_add_space_prefix(False)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_chat_template(TEMPLATE)
    for name, weights in (dict(tensors()) | reciting(len(words))).items():
        writer.add_tensor(f"{name}.weight", weights.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def tensors():
    random = np.random.default_rng(0)
    for name in ("token_embd", "output"):
        yield name, random.normal(0, 0.02, (len(TOKENS), WIDTH))
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        yield name, np.ones(WIDTH)
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        yield f"blk.0.{name}", random.normal(0, 0.02, (WIDTH, WIDTH))


def reciting(count):
    """Return weights under which each word leads to the next, and any other token to the first."""
    if not count:
        return {}
    axes = np.eye(WIDTH)
    embedded = axes[[0] * len(TOKENS) + list(range(1, count + 1))]
    following = np.zeros_like(embedded)
    following[[*range(len(TOKENS), len(embedded)), SPECIAL.index("<|im_end|>")]] = axes[: count + 1]
    return {"token_embd": embedded, "output": 10 * following}
