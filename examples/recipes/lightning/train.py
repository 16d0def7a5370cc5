"""Lightning, with its logger in the watched folder and its checkpoints outside it."""

import os

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint, TQDMProgressBar
from lightning.pytorch.loggers import TensorBoardLogger


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def training_step(self, inputs):
        loss = torch.nn.functional.mse_loss(self.layer(inputs), inputs.sum(dim=1, keepdim=True))
        self.log("loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


trainer = lightning.Trainer(
    max_epochs=1,
    log_every_n_steps=1,
    logger=TensorBoardLogger(os.getenv("RUNTELEMETRY_DIR", "runs"), name="", version="", flush_secs=10),
    # Lightning's other bar, the Rich one, shows no progress in a pod's log.
    callbacks=[TQDMProgressBar(), ModelCheckpoint("checkpoints")],
)
trainer.fit(Regression(), torch.utils.data.DataLoader(torch.randn(1200, 8), batch_size=4))
