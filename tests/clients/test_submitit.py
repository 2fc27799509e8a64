"""submitit runs a pickled function under srun, and follows it with sacct."""

import time

import pytest
import submitit
from submitit.helpers import Checkpointable

import work
from cluster import HOSTS, wait_for


class Resumable(Checkpointable):
    """A task that outlasts its time limit, unless it is started from a checkpoint."""

    def __init__(self):
        self.starts = 0

    def __call__(self):
        self.starts += 1
        print(f"start {self.starts}", flush=True)
        if self.starts == 1:
            time.sleep(600)
        return self.starts, work.job_id()


@pytest.fixture
def executor(tmp_path):
    executor = submitit.AutoExecutor(folder=tmp_path / "logs")
    assert executor.cluster == "slurm"
    return executor


def wait_for_state(job, state):
    wait_for(lambda: job.get_info(mode="force").get("State", ""), lambda s: s.startswith(state))


def test_an_array_returns_a_result_for_each_element(executor, cluster):
    executor.update_parameters(name="squares", slurm_array_parallelism=2, mem_gb=1)
    elements = executor.map_array(work.square, [3, 4, 5])

    assert [element.result()[0] for element in elements] == [9, 16, 25]
    jobs = cluster.ended()
    assert [element.job_id for element in elements] == [f"{jobs[0].id}_{i}" for i in range(3)]
    assert [(job.index, job.name, job.state) for job in jobs] == [
        (index, "squares", "DONE") for index in range(3)
    ]
    for element in elements:
        wait_for_state(element, "COMPLETED")


def test_tasks_on_two_hosts_each_return_a_result(executor, cluster):
    executor.update_parameters(nodes=2, tasks_per_node=2)
    hosts = executor.submit(work.host).results()

    assert hosts[0] == hosts[1] != hosts[2] == hosts[3]
    (job,) = cluster.ended()
    assert (job.state, job.slots) == ("DONE", 4)
    assert set(job.hosts) == set(hosts) == HOSTS


def test_a_cancel_ends_a_job_that_ignores_term(executor, cluster, tmp_path):
    submitted = executor.submit(work.start_and_linger, tmp_path / "started")
    wait_for((tmp_path / "started").exists)
    wait_for_state(submitted, "RUNNING")
    submitted.cancel()

    (job,) = cluster.ended()
    assert (str(job.id), job.state) == (submitted.job_id, "EXIT")
    wait_for_state(submitted, "CANCELLED")
    assert submitted.done()


def test_the_time_limits_warning_checkpoints_and_requeues(executor, cluster):
    # The warning is due after 10 s. If it came sooner, a job on a busy host might not have set its
    # signal handler yet.
    executor.update_parameters(timeout_min=1, slurm_signal_delay_s=50)
    submitted = executor.submit(Resumable())

    starts, job_id = submitted.result()
    (job,) = cluster.ended()
    assert (starts, job_id) == (2, job.id)
    assert (str(job.id), job.state, job.attempts) == (submitted.job_id, "DONE", 2)
    log = submitted.stdout()
    assert log.index("start 1") < log.index("Requeued job") < log.index("start 2")
