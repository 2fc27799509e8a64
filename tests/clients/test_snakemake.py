"""Snakemake runs the rules of ./Snakefile through three of its executor plug-ins."""

import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from cluster import run, wait_for

pytestmark = pytest.mark.parametrize("executor", ["slurm", "lsf", "cluster-generic"])


@pytest.fixture(autouse=True)
def _snakefile(tmp_path):
    shutil.copy(Path(__file__).with_name("Snakefile"), tmp_path)


def snakemake(executor, poll_s):
    settings = {
        "slurm": [f"--slurm-init-seconds-before-status-checks={poll_s}"],
        # No setting shortens the 20 s before the lsf plug-in's first poll.
        "lsf": [],
        "cluster-generic": [
            "--cluster-generic-submit-cmd=csub --parsable -n {threads} -R 'span[hosts=1]' -W 5",
            "--cluster-generic-cancel-cmd=ckill",
        ],
    }
    return [
        "snakemake",
        f"--executor={executor}",
        *settings[executor],
        "--jobs=2",
        "--scheduler=greedy",
        f"--seconds-between-status-checks={poll_s}",
    ]


def test_a_workflow_finishes_after_retrying_a_failed_job(executor, cluster):
    # The slurm and lsf executors wait 10 s longer after a poll that finds nothing finished.
    run(*snakemake(executor, poll_s=4), "--retries=1")

    jobs = cluster.ended()
    assert sorted(job.state for job in jobs) == ["DONE", "DONE", "EXIT"]
    writers = {int(word) for word in Path("total.txt").read_text().split()}
    assert writers == {job.id for job in jobs if job.state == "DONE"}
    assert {(job.slots, len(set(job.hosts)), job.run_limit_s) for job in jobs} == {(2, 1, 300)}


def test_an_interrupt_cancels_the_running_job(executor, cluster):
    # Snakemake does not cancel jobs while it is polling them, so its polls are set far apart.
    command = [*snakemake(executor, poll_s=600), "linger"]
    # A suite that was started in the background inherits INT as ignored.
    process = subprocess.Popen(["env", "--default-signal=INT", *command])
    try:
        wait_for(lambda: Path("started").exists() or process.poll() is not None)
        assert [job.state for job in cluster.jobs()] == ["RUN"]
        process.send_signal(signal.SIGINT)
        assert [job.state for job in cluster.ended()] == ["EXIT"]
    finally:
        process.kill()
        process.wait()
