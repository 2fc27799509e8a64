"""Parsl submits a block of workers as one job, feeds it tasks, and cancels it at the end."""

import parsl
import pytest
from parsl.executors import HighThroughputExecutor
from parsl.jobs.states import JobState
from parsl.launchers import SrunLauncher
from parsl.providers import LSFProvider, SlurmProvider

import work
from cluster import QUEUE, wait_for


@pytest.mark.parametrize(
    ("kind", "options", "hosts"),
    [
        (LSFProvider, {"queue": QUEUE}, 1),
        (SlurmProvider, {"partition": QUEUE, "launcher": SrunLauncher()}, 2),
    ],
    ids=["lsf", "slurm"],
)
def test_a_block_of_workers_computes_a_sum(kind, options, hosts, cluster):
    provider = kind(nodes_per_block=hosts, **options)
    executor = HighThroughputExecutor(
        provider=provider, address="127.0.0.1", max_workers_per_node=1
    )
    with parsl.load(parsl.Config(executors=[executor], strategy="none", strategy_period=0.5)):
        futures = [parsl.python_app(work.square)(number) for number in range(10)]
        squares, job_ids = zip(*(future.result(timeout=60) for future in futures), strict=True)
        wait_for(executor.connected_managers, lambda managers: len(managers) == hosts)
        (job,) = cluster.running(1)
        # The test polls the provider, because Parsl's own polls are a minute apart and no setting
        # changes that.
        wait_for(lambda: provider.status([str(job.id)])[0].state, lambda s: s == JobState.RUNNING)

    assert sum(squares) == 285
    assert set(job_ids) == {job.id}
    assert (len(set(job.hosts)), job.run_limit_s) == (hosts, 10 * 60)
    if kind is SlurmProvider:
        assert job.exclusive
    assert [job.state for job in cluster.ended()] == ["EXIT"]
