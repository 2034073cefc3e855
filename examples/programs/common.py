"""What the example programs share. Like them, it knows nothing of Spillway."""

import argparse
import hashlib
import random
from collections.abc import Iterable

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Batch = dict[str, torch.Tensor]


def training_flags(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--steps", type=int, default=48)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--length", type=int, default=192, help="of the longest sequence")
    return parser


def batches(count: int, rows: int, longest: int, vocabulary: int, seed: int = 0) -> list[Batch]:
    """Random sequences, whose length varies from batch to batch as with dynamic padding."""
    lengths, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    made = []
    for _ in range(count):
        shape = rows, lengths.randint(longest // 2, longest)
        tokens = torch.randint(vocabulary, shape, generator=generator)
        made.append({"input_ids": tokens, "labels": (tokens[:, 1] < vocabulary // 2).long()})
    return made


def report(results: Iterable[torch.Tensor], seconds: float) -> None:
    """Two runs print the same digest only if their results have the same bits."""
    digest = hashlib.sha256()
    for tensor in results:
        digest.update(tensor.detach().cpu().contiguous().numpy().data)
    print(f"digest {digest.hexdigest()[:16]} after {seconds:.2f} s")


class Classifier(torch.nn.Module):
    VOCABULARY = 2000

    def __init__(self, width: int = 384, layers: int = 6) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(self.VOCABULARY, width)
        self.layers = torch.nn.ModuleList(
            torch.nn.TransformerEncoderLayer(width, width // 64, 4 * width, batch_first=True)
            for _ in range(layers)
        )
        self.head = torch.nn.Linear(width, 2)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        hidden = self.embedding(tokens)
        for layer in self.layers:
            hidden = layer(hidden)
        logits: torch.Tensor = self.head(hidden.mean(1))
        return logits
