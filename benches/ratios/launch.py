"""The other side of `launch.submitit`: for each line of input, the seconds that one job took."""

import sys
import time

import submitit  # type: ignore[import-not-found,unused-ignore]

executor = submitit.SlurmExecutor(folder="submitit")
executor.update_parameters(nodes=4, ntasks_per_node=1, mem="100M", time=5)
for _ in sys.stdin:
    start = time.perf_counter()
    results = executor.submit(int).results()
    seconds = time.perf_counter() - start
    if results != [0] * 4:
        sys.exit(f"unexpected results: {results}")
    print(seconds, flush=True)
