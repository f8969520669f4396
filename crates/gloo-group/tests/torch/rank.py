"""A PyTorch rank that does the hundred rounds of `examples/rank.rs`.

It writes the formats out by hand, so that it checks the Rust ranks' bytes rather than shares them.
"""

import hashlib
import json
import os
from datetime import timedelta

import torch
import torch.distributed as dist

FRAME_BYTES = 4 + 65_536


def record(**fields: int) -> bytes:
    return json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()


def octets(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def frame(payload: bytes) -> torch.Tensor:
    return octets((len(payload).to_bytes(4, "big") + payload).ljust(FRAME_BYTES, b"\0"))


def exchange(blocks: list[torch.Tensor]) -> None:
    """Gives this rank's block, and checks that each rank gave the one listed for it."""
    gathered = [torch.empty_like(block) for block in blocks]
    dist.all_gather(gathered, blocks[dist.get_rank()])
    assert all(map(torch.equal, gathered, blocks))


def main() -> None:
    print("joining", flush=True)
    dist.init_process_group("gloo", timeout=timedelta(seconds=120))
    ranks = range(dist.get_world_size())
    for number in range(100):
        # The last rank votes no in even rounds.
        votes = [number % 2 if rank == ranks[-1] else 1 for rank in ranks]
        exchange([torch.tensor([number, vote], dtype=torch.int64) for vote in votes])
        exchange([octets(hashlib.sha256(record(round=number)).digest()) for _ in ranks])
        exchange([frame(record(rank=rank, round=number)) for rank in ranks])
    print(f"rank {dist.get_rank()}: ok", flush=True)
    # PyTorch 2.5 can deadlock in its teardown, if a worker thread is still freeing tensors.
    os._exit(0)


if __name__ == "__main__":
    main()
