"""A plain training loop. All that concerns telemetry is where the writer writes."""

import os

import torch
from torch.utils.tensorboard import SummaryWriter

inputs = torch.randn(64, 8)
targets = inputs.sum(dim=1, keepdim=True)
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

with SummaryWriter(os.getenv("RUNTELEMETRY_DIR", "runs"), flush_secs=10) as writer:
    for step in range(1, 301):
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        writer.add_scalar("loss", loss.item(), step)
        print(f"step {step} loss {loss.item():.4f}")
