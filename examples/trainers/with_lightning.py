"""Trains with Lightning, which starts the other processes itself unless a launcher has.

wiresum run -n 2 -- python examples/trainers/with_lightning.py checkpoints --nodes 2 --devices 1
"""

import counting
import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies import DDPStrategy
from torch.utils.data import DataLoader, TensorDataset


class Counter(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = counting.small_model()

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        loss: torch.Tensor = counting.next_token_loss(self.model, batch[0])
        self.print(f"step {self.global_step + 1}: loss {self.all_gather(loss).mean():.6f}")
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=counting.LEARNING_RATE)


parser = counting.option_parser()
parser.add_argument("--nodes", type=int, default=1)
parser.add_argument("--devices", type=int, default=2, help="processes on each node")
options = parser.parse_args()

trainer = lightning.Trainer(
    strategy=DDPStrategy(process_group_backend=options.backend),
    accelerator="cpu",
    num_nodes=options.nodes,
    devices=options.devices,
    max_epochs=options.epochs,
    callbacks=[ModelCheckpoint(options.folder, save_last=True)],
    logger=False,
    enable_progress_bar=False,
)
last = options.folder / "last.ckpt"
loader = DataLoader(TensorDataset(counting.sequences()), batch_size=counting.BATCH)
trainer.fit(Counter(), loader, ckpt_path=last if last.exists() else None)
