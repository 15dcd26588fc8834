"""Trains a tiny GPT-2 with Hugging Face's Trainer.

wiresum run -n 2 -- python examples/trainers/with_trainer.py checkpoints
"""

import counting
import torch
import torch.distributed as dist
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

options = counting.option_parser().parse_args()

# Before TrainingArguments, which would otherwise make a Gloo group. Leave ddp_backend unset.
dist.init_process_group(options.backend)

torch.manual_seed(0)
config = GPT2Config(
    vocab_size=counting.TOKENS, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
)
arguments = TrainingArguments(
    output_dir=str(options.folder),
    use_cpu=True,
    num_train_epochs=options.epochs,
    per_device_train_batch_size=counting.BATCH,
    learning_rate=counting.LEARNING_RATE,
    lr_scheduler_type="constant",
    save_strategy="epoch",
    logging_steps=1,
    disable_tqdm=True,
    report_to="none",
    ddp_find_unused_parameters=False,
)
rows = [{"input_ids": row, "labels": row} for row in counting.sequences()]
trainer = Trainer(model=GPT2LMHeadModel(config), args=arguments, train_dataset=rows)
trainer.train(resume_from_checkpoint=any(options.folder.glob("checkpoint-*")))

if trainer.is_world_process_zero():
    for entry in trainer.state.log_history:
        if "loss" in entry:
            print(f"step {entry['step']}: loss {entry['loss']:.6f}")
dist.destroy_process_group()
