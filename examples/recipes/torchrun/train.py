"""Data-parallel training that writes no event file. Its printed lines become the curve."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
inputs = torch.randn(64, 8)
targets = inputs.sum(dim=1, keepdim=True)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for step in range(1, 301):
    loss = torch.nn.functional.mse_loss(model(inputs), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if dist.get_rank() == 0:
        print(f"step={step} loss={loss.item():.4f}")
dist.destroy_process_group()
