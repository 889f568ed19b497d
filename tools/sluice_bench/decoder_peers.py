"""The peers of the generation race that are libraries. Runs in tools/export-environment.yml."""

import argparse
import json
import re
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from sluice_tools.export_decoders import SMOLLM2, download

Figures = dict[str, float]


def time_onnxruntime(folder: Path, rows: int, prompt: int, steps: int) -> Figures:
    """One thread, with the cache in one buffer. The cache holds zeros, which take as long as any values."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    sizes = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    binding, caches = session.io_binding(), []
    for name in (each.name for each in session.get_inputs() if each.name.startswith("past")):
        shape = (rows, sizes["num_key_value_heads"], prompt + steps + 1, sizes["head_size"])
        caches.append(onnxruntime.OrtValue.ortvalue_from_numpy(np.full(shape, 0, np.float32)))
        binding.bind_ortvalue_input(name, caches[-1])
        binding.bind_ortvalue_output(name.replace("past_key_values", "present"), caches[-1])

    def seconds_for(count: int, total: int) -> float:
        binding.bind_cpu_input("input_ids", np.random.default_rng(total).integers(0, 1000, (rows, count)))
        binding.bind_cpu_input("attention_mask", np.ones((rows, total), np.int64))
        binding.bind_output("logits")
        began = time.perf_counter()
        session.run_with_iobinding(binding)
        return time.perf_counter() - began

    seconds_for(1, prompt)
    if steps == 0:
        return {"throughput": prompt / seconds_for(prompt, prompt)}
    return {"throughput": rows * steps / sum(seconds_for(1, prompt + step + 1) for step in range(steps))}


def time_genai(folder: Path, rows: int, prompt: int, steps: int) -> Figures:
    import onnxruntime_genai as genai

    config = genai.Config(str(folder))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": 2}}}}))
    model = genai.Model(config)
    settings = genai.GeneratorParams(model)
    length = prompt + steps + 2
    settings.set_search_options(batch_size=rows, max_length=length, do_sample=False)
    generator = genai.Generator(model, settings)
    generator.append_tokens(np.random.default_rng(0).integers(10, 1000, (rows, prompt), np.int32))
    generator.generate_next_token()
    began = time.perf_counter()
    for _ in range(steps):
        generator.generate_next_token()
    return {"throughput": rows * steps / (time.perf_counter() - began)}


def write_gguf(file: Path) -> None:
    """SmolLM2's weights in FP32, without a tokenizer."""
    import gguf
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(download(SMOLLM2), dtype="float32")
    config: Any = model.config
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        values = parameter.detach().numpy()
        if re.search(r"[qk]_proj", name):  # llama.cpp rotates neighbouring pairs
            halves = values.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            values = halves.swapaxes(1, 2).reshape(values.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["onnxruntime", "genai", "gguf"])
    parser.add_argument("path", type=Path)
    parser.add_argument("sizes", type=int, nargs="*", help="the rows, the prompt's tokens, and the steps")
    arguments = parser.parse_args()
    if arguments.job == "gguf":
        write_gguf(arguments.path)
    else:
        peer = time_genai if arguments.job == "genai" else time_onnxruntime
        print(json.dumps(peer(arguments.path, *arguments.sizes)))


if __name__ == "__main__":
    main()
