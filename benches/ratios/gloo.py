"""One of the two PyTorch ranks of the `gloo.*` ratios. Its arguments are RANK and a new file.

For each line `BYTES COUNT` of its input, it prints the seconds that one all-gather took.
"""

import sys
import time

import torch
import torch.distributed as dist


def seconds_each(rank: int, size: int, count: int) -> float:
    blocks = [torch.full((size,), owner + 1, dtype=torch.uint8) for owner in range(2)]
    own = blocks[rank]
    gathered = [torch.zeros_like(own) for _ in blocks]
    dist.barrier()
    start = time.perf_counter()
    for _ in range(count):
        dist.all_gather(gathered, own)
    elapsed = time.perf_counter() - start
    assert all(map(torch.equal, gathered, blocks))
    return elapsed / count


def main() -> None:
    rank = int(sys.argv[1])
    # The ranks meet in a file, because PyTorch's TCP store listens on every interface.
    store = f"file://{sys.argv[2]}"
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    for order in sys.stdin:
        size, count = map(int, order.split())
        print(seconds_each(rank, size, count), flush=True)
    dist.destroy_process_group()


main()
