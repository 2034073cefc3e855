"""Writes llama-70b.html: what each memory budget costs a Llama-2-70B training step."""

import torch
import transformers

import spillway.torch

config = transformers.LlamaConfig(
    hidden_size=8192, intermediate_size=28672, num_hidden_layers=80, num_attention_heads=64,
    num_key_value_heads=8, vocab_size=32000, max_position_embeddings=4096, use_cache=False,
)  # fmt: skip
with torch.device("meta"):
    model = transformers.LlamaForCausalLM(config).bfloat16()
optimizer = torch.optim.AdamW(model.parameters())


def step(tokens: torch.Tensor) -> None:
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()


graph = spillway.torch.capture(step, torch.zeros(1, 4096, dtype=torch.long, device="meta"))
spillway.report(spillway.sweep(graph, points=8), "llama-70b.html")
