"""A rank of a gloo job under torchrun. Rank 1 meets the fault that the argument names."""

import datetime
import os
import signal
import sys
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=20))
fault = sys.argv[1] if dist.get_rank() == 1 else ""


class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        if fault == "worker" and index == 10:
            os.kill(os.getpid(), signal.SIGKILL)
        return torch.ones(1)


for step, batch in enumerate(torch.utils.data.DataLoader(Data(), num_workers=1)):
    if step == 10:
        if fault == "exception":
            raise ValueError("a bad batch")
        if fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "hang":
            time.sleep(25)
    dist.all_reduce(batch)
    print(f"step {step} loss={batch.item()}")
