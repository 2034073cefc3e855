"""Generates tokens with a language model, whose cache grows with each."""

import argparse
import tempfile
import time

import accelerate
import torch
from common import DEVICE, report
from transformers import AutoModelForCausalLM

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="distilbert/distilgpt2")
parser.add_argument("--tokens", type=int, default=48)
parser.add_argument("--disk-offload", action="store_true", help="use accelerate's, to compare")
flags = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    model = AutoModelForCausalLM.from_pretrained(flags.model)
    if flags.disk_offload:
        accelerate.disk_offload(model, folder, execution_device=torch.device(DEVICE))
    else:
        model.to(DEVICE)
    torch.manual_seed(0)
    start = time.perf_counter()
    output = model.generate(
        torch.arange(3, 35, device=DEVICE)[None],
        min_new_tokens=flags.tokens,
        max_new_tokens=flags.tokens,
        do_sample=True,
        output_logits=True,
        return_dict_in_generate=True,
    )
    seconds = time.perf_counter() - start
    report([output.sequences, *output.logits], seconds)
