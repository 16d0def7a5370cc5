"""Composer, logging every batch to the watched folder and to the console."""

import os

import torch
from composer import Trainer
from composer.loggers import TensorboardLogger
from composer.models import ComposerClassifier

inputs = torch.randn(1200, 8)
examples = torch.utils.data.TensorDataset(inputs, (inputs.sum(dim=1) > 0).long())
model = ComposerClassifier(torch.nn.Linear(8, 2), num_classes=2)

Trainer(
    model=model,
    run_name="composer",  # Without one, each restart is a new TensorBoard run.
    optimizers=torch.optim.SGD(model.parameters(), lr=0.01),
    train_dataloader=torch.utils.data.DataLoader(examples, batch_size=4),
    max_duration="300ba",
    loggers=[TensorboardLogger(os.getenv("RUNTELEMETRY_DIR", "runs"))],
    progress_bar=False,
    log_to_console=True,
    console_log_interval="1ba",
).fit()
