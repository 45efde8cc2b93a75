"""Prints the seconds that TRL's `SFTTrainer` takes on rows of tokens. It runs in TRL's environment."""

import json
import sys
import tempfile
import time
from pathlib import Path

import torch
from datasets import Dataset
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer

task = json.loads(Path(sys.argv[1]).read_text())
rows = [
    {"input_ids": tokens, "completion_mask": [0] * start + [1] * (len(tokens) - start)}
    for tokens, start in task["rows"]
]
torch.set_num_threads(task["threads"])
with tempfile.TemporaryDirectory() as folder:
    settings = SFTConfig(
        folder,
        model_init_kwargs={"dtype": task["dtype"]},
        bf16=task["dtype"] == "bfloat16",
        use_cpu=True,
        gradient_checkpointing=False,  # its default, which saves memory, is slower
        per_device_train_batch_size=task["batch"],
        num_train_epochs=1,
        completion_only_loss=True,
        max_length=None,
        save_strategy="no",
        report_to="none",
    )
    lora = LoraConfig(r=task["rank"], target_modules="all-linear", task_type="CAUSAL_LM")
    trainer = SFTTrainer(task["folder"], settings, train_dataset=Dataset.from_list(rows), peft_config=lora)
    started = time.process_time()
    trainer.train()
    print(time.process_time() - started)
