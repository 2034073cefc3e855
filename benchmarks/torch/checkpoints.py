"""Saves models with random weights, for the example programs to load."""

from pathlib import Path

import torch
from diffusers import DDIMPipeline, DDIMScheduler, UNet2DModel
from transformers import BertConfig, BertModel, LlamaConfig, LlamaForCausalLM


def save_llama(folder: Path, width: int, layers: int) -> None:
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=4000,
        hidden_size=width,
        intermediate_size=width * 11 // 4,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
    )
    LlamaForCausalLM(config).save_pretrained(folder)


def save_bert(folder: Path, width: int, layers: int) -> None:
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=1000,
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
    )
    BertModel(config).save_pretrained(folder)


def save_unet(folder: Path, channels: tuple[int, ...], pixels: int) -> None:
    torch.manual_seed(0)
    plain = len(channels) - 1
    unet = UNet2DModel(
        sample_size=pixels,
        block_out_channels=channels,
        down_block_types=("DownBlock2D",) * plain + ("AttnDownBlock2D",),
        up_block_types=("AttnUpBlock2D",) + ("UpBlock2D",) * plain,
    )
    DDIMPipeline(unet, DDIMScheduler()).save_pretrained(folder)
