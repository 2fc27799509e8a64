"""dask-jobqueue starts a worker in each job, and cancels the jobs when it closes."""

import pytest
from dask_jobqueue import LSFCluster, SLURMCluster
from distributed import Client

import work
from cluster import MB, QUEUE


@pytest.mark.parametrize("kind", [LSFCluster, SLURMCluster], ids=["lsf", "slurm"])
def test_two_workers_compute_a_sum(kind, cluster, tmp_path):
    workers = kind(
        cores=2,
        processes=1,
        memory="1GiB",
        queue=QUEUE,
        log_directory=str(tmp_path / "logs"),
        local_directory=str(tmp_path),
        scheduler_options={"host": "127.0.0.1", "dashboard_address": None},
    )
    with workers, Client(workers) as client:
        workers.scale(jobs=2)
        client.wait_for_workers(2, timeout=60)
        addresses = list(client.nthreads())
        futures = [client.submit(work.square, n, workers=[addresses[n % 2]]) for n in range(10)]
        squares, job_ids = zip(*client.gather(futures), strict=True)
        jobs = cluster.running(2)

    assert sum(squares) == 285
    assert set(job_ids) == {job.id for job in jobs}
    for job in jobs:
        assert (job.name, job.slots, len(set(job.hosts))) == ("dask-worker", 2, 1)
        assert job.run_limit_s == 30 * 60
        # For LSF, dask-jobqueue counts in powers of 1000, in the unit that lsf.conf names.
        assert job.memory_limit_bytes == (1074 if kind is LSFCluster else 1024) * MB
        (log,) = (tmp_path / "logs").glob(f"*-{job.id}.err")
        assert "Start worker at" in log.read_text()
    assert len(cluster.ended()) == 2
