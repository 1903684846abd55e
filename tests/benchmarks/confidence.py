"""Does a low confidence mark the wrong answers?

    python tests/benchmarks/confidence.py sentiment.csv local
    python tests/benchmarks/confidence.py sentiment.csv llama-server --samples 5

The file has a ``text`` and a ``label`` of positive or negative. Both ways run SmolLM2-360M. For
``llama-server``, which must be on the path, its weights are first written as an 8-bit GGUF file.
"""

import argparse
import contextlib
import json
import socket
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

import numpy as np
import pandas as pd

import nbagents

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
INSTRUCTION = "Review: {text}\n\nIs the sentiment of this review positive or negative?"


def tensors(path):
    """Yield the bfloat16 tensors of a safetensors file, which numpy has no type for."""
    data = np.memmap(path, np.uint8, "r")
    start = 8 + int(data[:8].view("<u8")[0])
    for name, about in json.loads(data[8:start].tobytes()).items():
        if name != "__metadata__":
            first, last = (start + offset for offset in about["data_offsets"])
            wide = np.array(data[first:last].view("<u2"), np.uint32) << 16
            yield name, wide.view(np.float32).reshape(about["shape"])


def write_gguf(path):
    import gguf
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "*.safetensors"]
    folder = Path(snapshot_download(MODEL, allow_patterns=wanted, ignore_patterns="*/*"))
    config = json.loads((folder / "config.json").read_bytes())
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    vocabulary, special = tokenizer["model"]["vocab"], {t["id"] for t in tokenizer["added_tokens"]}
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    kinds = gguf.TokenType.NORMAL, gguf.TokenType.CONTROL
    writer.add_token_types([kinds[at in special] for at in range(len(vocabulary))])
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)
    names, eight = (
        gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 99),
        gguf.GGMLQuantizationType.Q8_0,
    )
    for name, values in tensors(folder / "model.safetensors"):
        if count := heads.get(name.split(".")[-2]):  # llama.cpp pairs neighbours when it rotates.
            values = (
                values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
            )
        theirs = names.get_name(name, try_suffixes=[".weight"])
        if values.ndim == 1:
            writer.add_tensor(theirs, values)
        else:
            writer.add_tensor(theirs, gguf.quantize(values, eight), raw_dtype=eight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextlib.contextmanager
def llama_server(folder, temperature):
    write_gguf(folder / "model.gguf")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = ["llama-server", "--model", "model.gguf", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--offline", "--ctx-size", "1024", "--parallel", "1", "--threads", "1"]
    command += ["--cache-ram", "0"]
    log, url = folder / "log", f"http://127.0.0.1:{port}"
    with log.open("w") as out, subprocess.Popen(command, cwd=folder, stdout=out, stderr=out) as run:
        try:
            while not is_up(url):
                assert run.poll() is None, log.read_text()
                time.sleep(0.5)
            yield nbagents.OpenAIModel(
                "smol",
                base_url=f"{url}/v1",
                api_key="made-up",
                temperature=temperature,
                max_tokens=60,
            )
        finally:
            run.kill()


def is_up(url):
    with contextlib.suppress(OSError), urllib.request.urlopen(f"{url}/health"):
        return True
    return False


def report(out):
    right = out["sentiment"].astype(object) == out["label"]
    sure = out["sentiment_confidence"].dropna().astype(float)
    print(f"{len(out)} rows, {right.mean():.1%} right, {len(out) - len(sure)} without a confidence")
    right = right[sure.index]
    gaps = sure[right].to_numpy()[:, None] - sure[~right].to_numpy()
    if gaps.size:
        print(f"AUROC {(gaps > 0).mean() + (gaps == 0).mean() / 2:.2f}, mean {sure.mean():.2f}")
        table = pd.DataFrame({"confidence": sure, "right": right})
        bands = table.groupby(pd.qcut(sure, 4, duplicates="drop"), observed=True)
        print(bands.mean().assign(rows=bands.size()).round(3), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv")
    parser.add_argument("way", choices=["local", "llama-server"])
    parser.add_argument("--samples", type=int, default=1)
    parser.add_argument("--store", help="a folder that keeps the answers, to go on later")
    options = parser.parse_args()
    frame, temperature = pd.read_csv(options.csv), float(options.samples > 1)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if options.way == "local":
            model = nbagents.LocalModel(MODEL, temperature=temperature)
        else:
            model = stack.enter_context(llama_server(folder, temperature))
        out = frame.agents.map(
            INSTRUCTION,
            output_schema={"sentiment": ["positive", "negative"]},
            model=model,
            confidence=True,
            samples=options.samples,
            max_concurrency=1,
            workspace=nbagents.Workspace(options.store or folder),
        )
        report(out)


if __name__ == "__main__":
    main()
