"""Writes llama-70b.html: what each memory budget costs a Llama-2-70B training step."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import spillway.torch

sizes = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
with torch.device("meta"):
    model = LlamaForCausalLM(LlamaConfig(**sizes, num_attention_heads=64, num_key_value_heads=8))
optimizer = torch.optim.AdamW(model.bfloat16().parameters(), fused=True)


def step(tokens: torch.Tensor) -> None:
    model(tokens, labels=tokens, use_cache=False).loss.backward()
    optimizer.step()
    optimizer.zero_grad()


graph = spillway.torch.capture(step, torch.zeros(1, 4096, dtype=torch.long, device="meta"))
spillway.report(spillway.sweep(graph, points=8), "llama-70b.html")
