"""300 steps with a traceback in the middle, on the bar's own stream, and nested validation bars."""

import sys
import traceback

import lightning
import torch
from lightning.pytorch.callbacks import TQDMProgressBar


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def training_step(self, inputs):
        if self.global_step == 150:
            try:
                raise ValueError("a bad batch")
            except ValueError:
                traceback.print_exc(file=sys.stdout)
        loss = self.layer(inputs).square().mean()
        self.log("loss", loss, prog_bar=True)
        return loss

    def validation_step(self, _inputs):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


def batches(count):
    return torch.utils.data.DataLoader(torch.randn(count, 8))


trainer = lightning.Trainer(
    max_epochs=1,
    val_check_interval=20,
    logger=False,
    enable_model_summary=False,
    callbacks=[TQDMProgressBar()],
)
trainer.fit(Model(), batches(300), batches(5))
