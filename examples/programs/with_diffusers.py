"""Draws an image with a diffusers pipeline."""

import argparse
import tempfile
import time

import torch
from common import DEVICE, report
from diffusers import DDIMPipeline

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="google/ddpm-cifar10-32")
parser.add_argument("--steps", type=int, default=40)
parser.add_argument("--batch", type=int, default=1)
parser.add_argument("--group-offload", action="store_true", help="use diffusers' own, to compare")
flags = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    pipeline = DDIMPipeline.from_pretrained(flags.model)
    pipeline.set_progress_bar_config(disable=True)
    if flags.group_offload:
        place = {"use_stream": True} if DEVICE == "cuda" else {"offload_to_disk_path": folder}
        pipeline.unet.enable_group_offload(torch.device(DEVICE), offload_type="leaf_level", **place)
    else:
        pipeline.to(DEVICE)
    start = time.perf_counter()
    images = pipeline(
        batch_size=flags.batch,
        num_inference_steps=flags.steps,
        generator=torch.Generator().manual_seed(0),
        output_type="np",
    ).images
    seconds = time.perf_counter() - start
    report([torch.from_numpy(images)], seconds)
