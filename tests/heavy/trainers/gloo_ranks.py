"""One node of a torchrun job on gloo. At step 3 the rank VICTIM meets the fault that is named."""

import os
import signal
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist

fault, victim = sys.argv[1], int(sys.argv[2])
dist.init_process_group("gloo")
group = dist.new_group(timeout=timedelta(seconds=5))
is_victim = dist.get_rank() == victim


class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, step):
        if fault == "loader" and is_victim and step == 5:
            time.sleep(1)
            os.kill(os.getpid(), signal.SIGKILL)
        return torch.ones(4)


for step, batch in enumerate(torch.utils.data.DataLoader(Batches(), num_workers=int(is_victim))):
    if step == 3 and is_victim and fault == "raises":
        raise ValueError("bad batch")
    if step == 3 and is_victim and fault == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if step == 3 and is_victim and fault == "hangs":
        time.sleep(600)
    dist.all_reduce(batch, group=group)
    print(f"step={step} loss={1 / (step + 1):.4f}")
