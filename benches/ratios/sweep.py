"""The other sides of `sweep.hq` and `sweep.submitit`. It takes a peer and a number of tasks.

For each line of input, it runs `true` that many times and prints the seconds that they took.
"""

import os
import sys
import time


def hyperqueue(count: int) -> float:
    """Times one job, on a server and a worker that are already running."""
    from hyperqueue import Job, LocalCluster  # type: ignore[import-not-found,unused-ignore]
    from hyperqueue.cluster import WorkerConfig  # type: ignore[import-not-found,unused-ignore]

    with LocalCluster(worker_config=WorkerConfig(cores=2)) as cluster:
        client = cluster.client()

        def run(tasks: int) -> float:
            job = Job()
            for _ in range(tasks - 1):
                job.program(["true"], stdout=None, stderr=None, priority=1)
            # The client looks at a job only once a second, so the last task marks the end.
            job.program(["touch", "hyperqueue-end"], stdout=None, stderr=None, priority=0)
            start = time.time()
            if not client.wait_for_jobs([client.submit(job)]):
                sys.exit("a task failed")
            return os.path.getmtime("hyperqueue-end") - start

        run(1)
        return run(count)


def submitit_array(count: int) -> float:
    """Times one array, until every result file exists."""
    import submitit  # type: ignore[import-not-found,unused-ignore]

    executor = submitit.SlurmExecutor(folder="submitit")
    executor.update_parameters(mem="100M", time=30, array_parallelism=count)
    true = submitit.helpers.CommandFunction(["true"], verbose=False)
    start = time.perf_counter()
    jobs = executor.submit_array([true] * count)
    for job in jobs:
        while not job.paths.result_pickle.exists():
            if time.perf_counter() - start > 1800:
                sys.exit("a task did not end")
            time.sleep(0.01)
    seconds = time.perf_counter() - start
    if [job.result() for job in jobs] != [""] * count:
        sys.exit("a task failed")
    return seconds


peer = {"hyperqueue": hyperqueue, "submitit": submitit_array}[sys.argv[1]]
for _ in sys.stdin:
    print(peer(int(sys.argv[2])), flush=True)
