"""Sums the ranks with Gloo. Then one rank crashes, until the restarts are used up."""

import os

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
count = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
total = torch.tensor([dist.get_rank() + count])
dist.all_reduce(total)
if dist.get_rank() == count % 2:
    print("sum", count, total.item())
    if count < int(os.environ["TORCHELASTIC_MAX_RESTARTS"]):
        os._exit(3)
dist.barrier()
dist.destroy_process_group()
