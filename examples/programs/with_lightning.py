"""Trains and validates with Lightning, which also saves a checkpoint."""

import tempfile
import time

import lightning
import torch
from common import Batch, Classifier, batches, report, training_flags


class Task(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.model = Classifier()

    def training_step(self, batch: Batch) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(self.model(batch["input_ids"]), batch["labels"])

    def validation_step(self, batch: Batch) -> None:
        self.log("loss", self.training_step(batch), batch_size=len(batch["labels"]))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=1e-4)


def loader(count: int, seed: int) -> torch.utils.data.DataLoader[Batch]:
    data = batches(count, flags.batch, flags.length, Classifier.VOCABULARY, seed)
    return torch.utils.data.DataLoader(data, batch_size=None)  # type: ignore[arg-type]


flags = training_flags(__doc__).parse_args()
torch.manual_seed(0)
task = Task()
with tempfile.TemporaryDirectory() as folder:
    trainer = lightning.Trainer(
        default_root_dir=folder,
        devices=1,
        max_epochs=1,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    start = time.perf_counter()
    trainer.fit(task, loader(flags.steps, seed=0), loader(4, seed=1))
    seconds = time.perf_counter() - start
report([trainer.callback_metrics["loss"], *task.parameters()], seconds)
