"""A training loop with accelerate.

wiresum run -n 2 -- python examples/trainers/with_accelerate.py checkpoints
"""

import counting
import torch
import torch.distributed as dist
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset

options = counting.option_parser().parse_args()

# Before Accelerator, which would otherwise make a Gloo group.
dist.init_process_group(options.backend)
accelerator = Accelerator(cpu=True)

model = counting.small_model()
optimizer = torch.optim.AdamW(model.parameters(), lr=counting.LEARNING_RATE)
loader = DataLoader(TensorDataset(counting.sequences()), batch_size=counting.BATCH)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

done = len(list(options.folder.glob("epoch-*")))
if done:
    accelerator.load_state(options.folder / f"epoch-{done}")
for epoch in range(done, options.epochs):
    for step, (batch,) in enumerate(loader, epoch * len(loader) + 1):
        optimizer.zero_grad()
        loss = counting.next_token_loss(model, batch)
        accelerator.backward(loss)
        optimizer.step()
        accelerator.print(f"step {step}: loss {accelerator.gather(loss.detach()).mean():.6f}")
    accelerator.save_state(options.folder / f"epoch-{epoch + 1}")
accelerator.end_training()
