"""Fine-tunes a pretrained model with Trainer: stops halfway, resumes and evaluates."""

import gc
import tempfile
import time

import peft
import torch
from common import batches, report, training_flags
from transformers import AutoModelForSequenceClassification, Trainer, TrainingArguments


def make_trainer(folder: str, steps: int) -> Trainer:
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(flags.model, num_labels=2)
    vocabulary = model.config.vocab_size
    if flags.lora:
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", r=8))
    arguments = TrainingArguments(
        folder,
        max_steps=steps,
        save_steps=flags.steps // 2,
        logging_steps=10,
        # Each item of the data is a whole batch.
        per_device_train_batch_size=1,
        per_device_eval_batch_size=1,
        remove_unused_columns=False,
        report_to="none",
        disable_tqdm=True,
    )
    return Trainer(
        model,
        arguments,
        data_collator=lambda items: items[0],
        train_dataset=batches(flags.steps, flags.batch, flags.length, vocabulary),
        eval_dataset=batches(4, flags.batch, flags.length, vocabulary, seed=1),
    )


parser = training_flags(__doc__)
parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
parser.add_argument("--lora", action="store_true", help="train adapters, with PEFT")
flags = parser.parse_args()

with tempfile.TemporaryDirectory() as output:
    seconds = 0.0
    for resumes in False, True:
        trainer = None
        gc.collect()
        trainer = make_trainer(output, flags.steps if resumes else flags.steps // 2)
        start = time.perf_counter()
        trainer.train(resume_from_checkpoint=resumes)
        seconds += time.perf_counter() - start
    assert trainer is not None
    loss = torch.tensor(trainer.evaluate()["eval_loss"])
    report([loss, *trainer.model.parameters()], seconds)
