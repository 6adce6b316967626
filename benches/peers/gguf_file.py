"""Writes a Llama model as GGUF for timing: without a tokenizer, and not quantised."""

import json
from pathlib import Path

import gguf
from safetensors.torch import load_file

TYPES = {
    "f32": gguf.GGMLQuantizationType.F32,
    "f16": gguf.GGMLQuantizationType.F16,
    "bf16": gguf.GGMLQuantizationType.BF16,
}


def write_gguf(model_folder: Path, matrix_type: str, path: Path) -> None:
    config = json.loads((model_folder / "config.json").read_text())
    layers = config["num_hidden_layers"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("no_vocab")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    # llama.cpp orders the rows of queries and keys otherwise, which changes replies and not times.
    for name, tensor in load_file(model_folder / "model.safetensors").items():
        stored_type = TYPES[matrix_type if tensor.ndim == 2 else "f32"]
        values = gguf.quantize(tensor.float().numpy(), stored_type)
        writer.add_tensor(names.get_name(name, [".weight"]), values, raw_dtype=stored_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
