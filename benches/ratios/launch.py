"""The other side of `launch.submitit`: for each line of input, the seconds that one job took."""

import sys
import time

import submitit  # type: ignore[import-not-found,unused-ignore]

executor = submitit.SlurmExecutor(folder="submitit")
executor.update_parameters(nodes=4, ntasks_per_node=1, mem="100M", time=5)
for _ in sys.stdin:
    start = time.perf_counter()
    job = executor.submit(int)
    # `results()` would look for these files only once a second.
    files = [job.task(rank).paths.result_pickle for rank in range(4)]
    while not all(file.exists() for file in files):
        time.sleep(0.001)
    seconds = time.perf_counter() - start
    results = job.results()
    if results != [0] * 4:
        sys.exit(f"unexpected results: {results}")
    print(seconds, flush=True)
