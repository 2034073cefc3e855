"""Trains in a loop that has no step function, with clipping, evaluation and a checkpoint."""

import tempfile
import time

import torch
from common import DEVICE, Classifier, batches, report, training_flags

flags = training_flags(__doc__).parse_args()
torch.manual_seed(0)
data = batches(flags.steps, flags.batch, flags.length, Classifier.VOCABULARY)
model = Classifier().to(DEVICE)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

start = time.perf_counter()
for batch in data:
    logits = model(batch["input_ids"].to(DEVICE))
    loss = torch.nn.functional.cross_entropy(logits, batch["labels"].to(DEVICE))
    loss.backward()  # type: ignore[no-untyped-call]
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
seconds = time.perf_counter() - start

with tempfile.NamedTemporaryFile() as file:
    torch.save(model.state_dict(), file.name)
    model.load_state_dict(torch.load(file.name))
model.eval()
with torch.no_grad():
    logits = model(data[0]["input_ids"].to(DEVICE))
report([logits, *model.parameters()], seconds)
