"""The examples' model. For a real one, use AutoModelForCausalLM.from_pretrained."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM


def tiny_llama(vocab_size: int) -> LlamaForCausalLM:
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=vocab_size,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
    )
    return LlamaForCausalLM(config)
