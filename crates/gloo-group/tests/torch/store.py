"""Makes every request of PyTorch's client to our store and to PyTorch's own, and compares them."""

import os
import threading
from collections.abc import Callable
from datetime import timedelta

import torch.distributed as dist

BRIEF = timedelta(milliseconds=100)
PATIENT = timedelta(seconds=120)


def outcome(request: Callable[[], object]) -> object:
    try:
        return request()
    except RuntimeError as error:
        return type(error)


def answers(port: int) -> list[object]:
    store, other = (dist.TCPStore("127.0.0.1", port, timeout=PATIENT) for _ in range(2))
    keys_before = store.num_keys()

    def woken_by(other_request: Callable[[], object], request: Callable[[], object]) -> object:
        timer = threading.Timer(0.2, other_request)
        timer.start()
        answer = request()
        timer.join()
        return answer

    requests: list[Callable[[], object]] = [
        lambda: store.set("a", "1"),
        lambda: (store.get("a"), store.add("a", 41), store.add("new", -2), store.get("new")),
        lambda: (store.check(["a", "new"]), store.check(["a", "absent"])),
        lambda: (store.compare_set("b", "old", "x"), store.check(["b"])),
        lambda: (store.compare_set("b", "", "x"), store.compare_set("b", "", "y")),
        lambda: (store.compare_set("b", "old", "y"), store.compare_set("b", "x", "z")),
        lambda: (store.append("b", "!"), store.append("c", "?"), store.multi_get(["b", "c"])),
        lambda: (store.multi_set(["d", "e"], ["", "x" * 5_000_000]), store.multi_get(["d", "e"])),
        lambda: (store.delete_key("a"), store.delete_key("a"), store.num_keys() - keys_before),
        lambda: store.wait(["b", "absent"], BRIEF),
        lambda: woken_by(lambda: other.set("late", "here"), lambda: store.get("late")),
        lambda: woken_by(lambda: other.add("count", 1), lambda: store.wait(["count", "b"])),
    ]
    if hasattr(store, "queue_push"):
        requests += [
            lambda: (store.queue_push("q", "1"), store.queue_push("q", "2"), store.queue_len("q")),
            lambda: (store.check(["q"]), store.queue_pop("q"), store.queue_pop("q")),
            lambda: store.queue_pop("q", block=False),
            lambda: woken_by(lambda: other.queue_push("q", "3"), lambda: store.queue_pop("q")),
        ]
    if hasattr(store, "list_keys"):
        requests.append(lambda: sorted(key for key in store.list_keys() if "/" not in key))
    if hasattr(store, "barrier"):
        requests += [
            lambda: store.barrier("alone", 2, BRIEF),
            lambda: woken_by(lambda: other.barrier("both", 2), lambda: store.barrier("both", 2)),
        ]
    return [outcome(request) for request in requests]


def main() -> None:
    dist.init_process_group("gloo", timeout=PATIENT)
    theirs = dist.TCPStore("127.0.0.1", 0, is_master=True, timeout=PATIENT)
    pairs = zip(answers(int(os.environ["MASTER_PORT"])), answers(theirs.port), strict=True)
    for index, (found, expected) in enumerate(pairs):
        assert found == expected, f"request {index}: {found!r:.200} is not {expected!r:.200}"
    print(f"rank {dist.get_rank()}: ok", flush=True)
    dist.destroy_process_group()


main()
