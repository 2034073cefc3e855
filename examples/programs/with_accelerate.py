"""Trains with accelerate, which accumulates the gradients of two batches for each update."""

import time

import torch
from accelerate import Accelerator
from common import Batch, Classifier, batches, report, training_flags

flags = training_flags(__doc__).parse_args()
torch.manual_seed(0)
accelerator = Accelerator(gradient_accumulation_steps=2)
data = batches(flags.steps, flags.batch, flags.length, Classifier.VOCABULARY)
loader: torch.utils.data.DataLoader[Batch]
loader = torch.utils.data.DataLoader(data, batch_size=None)  # type: ignore[arg-type]
model = Classifier()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
model, optimizer = accelerator.prepare(model, optimizer)

start = time.perf_counter()
for batch in loader:
    with accelerator.accumulate(model):
        logits = model(batch["input_ids"].to(accelerator.device))
        labels = batch["labels"].to(accelerator.device)
        accelerator.backward(torch.nn.functional.cross_entropy(logits, labels))
        optimizer.step()
        optimizer.zero_grad()
seconds = time.perf_counter() - start
report(model.parameters(), seconds)
