"""PSI/J submits a script that calls its launcher, and polls bjobs or squeue."""

from datetime import timedelta
from pathlib import Path

import pytest
from psij import Job, JobAttributes, JobExecutor, JobSpec, JobState, ResourceSpecV1
from psij.executors.batch.lsf import LsfExecutorConfig
from psij.executors.batch.slurm import SlurmExecutorConfig

from cluster import HOSTS, QUEUE, wait_for

CONFIGS = {"lsf": LsfExecutorConfig, "slurm": SlurmExecutorConfig}
PATIENCE = timedelta(seconds=60)

both_dialects = pytest.mark.parametrize("dialect", CONFIGS)


@pytest.fixture
def executor(dialect, tmp_path):
    config = CONFIGS[dialect](
        work_directory=tmp_path / "psij", queue_polling_interval=1, initial_queue_polling_delay=0
    )
    return JobExecutor.get_instance(dialect, config=config)


def submit(executor, script, **spec):
    here = Path.cwd()
    job = Job(JobSpec("/bin/sh", ["-c", script], here, stdout_path=here / "out", **spec))
    executor.submit(job)
    return job


@both_dialects
def test_a_job_completes_with_what_it_asked_for(executor, cluster, monkeypatch):
    monkeypatch.setenv("INHERITED", "kept")
    submitted = submit(
        executor,
        "printenv CB_JOBID INHERITED FIRST SECOND",
        environment={"FIRST": "1", "SECOND": "2"},
        attributes=JobAttributes(duration=timedelta(minutes=65), queue_name=QUEUE),
    )

    status = submitted.wait(PATIENCE)
    assert (status.state, status.exit_code) == (JobState.COMPLETED, 0)
    (job,) = cluster.ended()
    assert (str(job.id), job.queue, job.state) == (submitted.native_id, QUEUE, "DONE")
    assert job.run_limit_s == 65 * 60
    assert Path("out").read_text().split() == [str(job.id), "kept", "1", "2"]


@both_dialects
def test_a_job_can_refuse_the_submitters_environment(executor, cluster, monkeypatch):
    monkeypatch.setenv("INHERITED", "kept")
    submitted = submit(executor, "env", inherit_environment=False, environment={"GIVEN": "1"})

    assert submitted.wait(PATIENCE).state == JobState.COMPLETED
    (job,) = cluster.ended()
    variables = Path("out").read_text().splitlines()
    assert {"GIVEN=1", f"CB_JOBID={job.id}"} <= set(variables)
    assert "INHERITED=kept" not in variables


@both_dialects
def test_a_failure_comes_with_its_exit_code(executor, cluster):
    submitted = submit(executor, "printenv CB_JOBID; exit 3")

    status = submitted.wait(PATIENCE)
    assert (status.state, status.exit_code) == (JobState.FAILED, 3)
    (job,) = cluster.ended()
    assert str(job.id) == submitted.native_id == Path("out").read_text().strip()


@pytest.mark.parametrize(
    # PSI/J takes LSF's EXIT for a failure, whatever its cause.
    ("dialect", "final_state"),
    [("lsf", JobState.FAILED), ("slurm", JobState.CANCELED)],
    ids=["lsf", "slurm"],
)
def test_a_cancel_ends_a_running_job(executor, final_state, cluster):
    submitted = submit(executor, "touch started; sleep 600")
    wait_for(Path("started").exists)
    assert submitted.wait(PATIENCE, [JobState.ACTIVE]).state == JobState.ACTIVE
    submitted.cancel()

    status = submitted.wait(PATIENCE)
    assert status.state == final_state
    # PSI/J also fails a job when it cannot parse a listing. The message is then a traceback.
    assert "Traceback" not in (status.message or "")
    (job,) = cluster.ended()
    assert (str(job.id), job.state) == (submitted.native_id, "EXIT")


@both_dialects
def test_the_node_file_names_a_host_for_each_process(executor, dialect, cluster):
    # Under LSF the variable holds the names themselves.
    script = "printenv PSIJ_NODEFILE" + (" | xargs cat" if dialect == "slurm" else "")
    resources = ResourceSpecV1(node_count=2, processes_per_node=2)
    submitted = submit(executor, script, resources=resources)

    assert submitted.wait(PATIENCE).state == JobState.COMPLETED
    assert sorted(Path("out").read_text().split()) == sorted([*HOSTS] * 2)
    (job,) = cluster.ended()
    assert (set(job.hosts), job.slots) == (HOSTS, 4)


@pytest.mark.parametrize("dialect", ["slurm"])
def test_the_srun_launcher_starts_a_process_on_each_host(executor, cluster):
    resources = ResourceSpecV1(node_count=2, processes_per_node=1)
    submitted = submit(executor, "printenv CB_EXEC_HOST", resources=resources, launcher="srun")

    assert submitted.wait(PATIENCE).state == JobState.COMPLETED
    assert sorted(Path("out").read_text().split()) == sorted(HOSTS)
    (job,) = cluster.ended()
    assert str(job.id) in executor.list()
