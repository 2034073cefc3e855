"""The models that the benchmarks train, each with its optimizer and a batch."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable

import torch
import torchvision
from torch.utils.checkpoint import checkpoint
from transformers import GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM


@dataclasses.dataclass
class Workload:
    """Built on the current default device, from the current seed."""

    description: str
    model: torch.nn.Module
    optimizer: torch.optim.Optimizer
    batch: tuple[torch.Tensor, ...]
    loss_of: Callable[..., torch.Tensor]
    enable_checkpointing: Callable[[], None]
    around_forward: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext

    def step(self, *batch: torch.Tensor) -> torch.Tensor:
        with self.around_forward():
            loss = self.loss_of(*batch)
        loss.backward()  # type: ignore[no-untyped-call]
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()


def _language_model(
    name: str, model: GPT2LMHeadModel | LlamaForCausalLM, rows: int, length: int
) -> Workload:
    model.bfloat16()
    return Workload(
        f"{name}, {rows} x {length}",
        model,
        torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True),
        (torch.randint(model.config.vocab_size, (rows, length)),),
        lambda tokens: model(tokens, labels=tokens).loss,
        model.gradient_checkpointing_enable,
    )


def gpt2() -> Workload:
    config = GPT2Config(n_embd=1280, n_layer=36, n_head=20, use_cache=False)
    return _language_model("GPT-2 large", GPT2LMHeadModel(config), 8, 1024)


def llama() -> Workload:
    config = LlamaConfig(
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=22,
        num_attention_heads=32,
        num_key_value_heads=4,
        use_cache=False,
    )
    return _language_model("Llama 1.1B", LlamaForCausalLM(config), 4, 2048)


def narrow_llama() -> Workload:
    """Its step is nearly all the host's time."""
    config = LlamaConfig(
        vocab_size=128,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=16,
        num_attention_heads=2,
        use_cache=False,
    )
    model = LlamaForCausalLM(config)
    return Workload(
        "Llama of width 32, 2 x 16",
        model,
        torch.optim.AdamW(model.parameters()),
        (torch.randint(config.vocab_size, (2, 16)),),
        lambda tokens: model(tokens, labels=tokens).loss,
        model.gradient_checkpointing_enable,
    )


def resnet50() -> Workload:
    model = torchvision.models.resnet50()

    def enable_checkpointing() -> None:
        for block in model.modules():
            if isinstance(block, torchvision.models.resnet.Bottleneck):
                block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)

    return Workload(
        "ResNet-50, 256 images",
        model,
        torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9),
        (torch.randn(256, 3, 224, 224), torch.randint(1000, (256,))),
        lambda images, labels: torch.nn.functional.cross_entropy(model(images), labels),
        enable_checkpointing,
    )


WORKLOADS: dict[str, Callable[[], Workload]] = {"gpt2": gpt2, "llama": llama, "resnet50": resnet50}


def on_gpu(name: str) -> Workload:
    """The same weights, batch and generator state each time."""
    torch.manual_seed(0)
    with torch.device("cuda"):
        return WORKLOADS[name]()
