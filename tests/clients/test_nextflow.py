"""Sends Nextflow's command lines and directives, and reads each reply as Nextflow reads it.

Nextflow is imitated, because neither PyPI nor Debian has the program itself.
"""

import getpass
import os
import re
from pathlib import Path

import pytest

from cluster import MB, QUEUE, run, wait_for

# Like Nextflow's own wrapper, this script stops its task on three signals, and leaves the exit
# status in a file.
WRAPPER = """
set -eu
cd {directory}
trap 'printf $? > .exitcode' EXIT
for signal in TERM INT USR2; do
  trap "echo $signal > .signal; kill \\$task || true; exit 143" $signal
done
trap '' USR1
{task} &
task=$!
touch .command.begin
wait $task
"""


class Lsf:
    prefix = "#BSUB"
    index_variable, first_index = "LSB_JOBINDEX", 1
    running = "RUN"
    # Without -a, bjobs leaves out the jobs that have ended.
    done = failed = None

    def basics(self, name, log, array_size):
        name = f'"{name}[1-{array_size}]"' if array_size else name
        return [f"-o {log}", f"-J {name}"]

    def resources(self):
        conf = Path(os.environ["LSF_ENVDIR"], "lsf.conf").read_text()
        settings = dict(re.findall(r'^([A-Z_0-9]+)="?(\w+)', conf, re.MULTILINE))
        limit = 512 if settings.get("LSB_JOB_MEMLIMIT", "").upper() == "Y" else 256
        reserve = 256 if settings.get("RESOURCE_RESERVE_PER_TASK", "").upper() == "Y" else 512
        return [
            f"-q {QUEUE}",
            "-n 2",
            '-R "span[hosts=1]"',
            "-W 01:30",
            f"-M {limit}MB",
            f'-R "select[mem>=512MB] rusage[mem={reserve}MB]"',
            '-R "select[tmp>=10MB] rusage[tmp=10MB]"',
            "-G lab",
        ]

    def submit(self, script):
        reply = run("bsub", stdin=script.read_text(), merge_stderr=True)
        found = re.search(r"Job <(\d+)> is submitted", reply)
        assert found, reply
        return found[1]

    def poll(self, queue=None):
        listing = run("bjobs", "-w", *(["-q", queue] if queue else []), merge_stderr=True)
        lines = [line.split() for line in listing.splitlines() if line]
        return {row[lines[0].index("JOBID")]: row[lines[0].index("STAT")] for row in lines[1:]}

    def element(self, job_id, index):
        return f"{job_id}[{index}]"

    def kill(self, *ids):
        run("bkill", "-d", *ids)


class Slurm:
    prefix = "#SBATCH"
    index_variable, first_index = "SLURM_ARRAY_TASK_ID", 0
    running, done, failed = "R", "CD", "F"

    def basics(self, name, log, array_size):
        array = [f"--array 0-{array_size - 1}"] if array_size else []
        return [*array, f"-J {name}", f"-o {log}", "--no-requeue", "--signal B:USR2@30"]

    def resources(self):
        return ["-c 2", "-t 01:30:00", "--mem 512M", f"-p {QUEUE}", "-A lab"]

    def submit(self, script):
        reply = run("sbatch", script.name, merge_stderr=True)
        found = re.search(r"Submitted batch job (\d+)", reply)
        assert found, reply
        return found[1]

    def poll(self, queue=None):
        narrowing = [*(["-p", queue] if queue else []), "-u", getpass.getuser()]
        listing = run(
            "squeue", "--noheader", "-o", "%i %t", "-t", "all", *narrowing, merge_stderr=True
        )
        return dict(re.split(r"\s+", line) for line in listing.splitlines())

    def element(self, job_id, index):
        return f"{job_id}_{index}"

    def kill(self, *ids):
        run("scancel", *ids)


@pytest.fixture(params=[Lsf, Slurm], ids=["lsf", "slurm"])
def dialect(request):
    return request.param()


@pytest.fixture
def _account(cluster):
    """Adds an account for one test only. The other clients should meet a cluster with none."""
    user = getpass.getuser()
    run("sacctmgr", "-i", "add", "account", "lab")
    run("sacctmgr", "-i", "add", "user", user, "account=lab")
    yield
    cluster.clear()
    run("sacctmgr", "-i", "delete", "user", user, "account=lab")
    run("sacctmgr", "-i", "delete", "account", "lab")


def submit(dialect, task, directives=(), array_size=0):
    """Submits from the task's directory. An array's elements work in directories beneath it."""
    log = "/dev/null" if array_size else Path(".command.log").absolute()
    directives = [*dialect.basics("nf-align_(1)", log, array_size), *directives]
    directory = f"${dialect.index_variable}" if array_size else "."
    script = Path(".command.run")
    script.write_text(
        "#!/bin/bash\n"
        + "".join(f"{dialect.prefix} {directive}\n" for directive in directives)
        + WRAPPER.format(directory=directory, task=task)
    )
    return dialect.submit(script)


@pytest.mark.usefixtures("_account")
def test_a_task_gets_its_resources_and_is_polled_to_its_end(dialect, cluster):
    task = "{ echo out; echo err >&2; until [ -e finish ]; do sleep 0.1; done; }"
    job_id = submit(dialect, task, dialect.resources())
    wait_for(lambda: dialect.poll(QUEUE).get(job_id), lambda state: state == dialect.running)
    Path("finish").touch()
    wait_for(lambda: dialect.poll().get(job_id), lambda state: state == dialect.done)

    (job,) = cluster.ended()
    assert (str(job.id), job.name, job.queue, job.state) == (job_id, "nf-align_(1)", QUEUE, "DONE")
    assert (job.slots, len(set(job.hosts))) == (2, 1)
    assert (job.run_limit_s, job.memory_limit_bytes) == (90 * 60, 512 * MB)
    assert Path(".exitcode").read_text() == "0"
    assert {"out", "err"} <= set(Path(".command.log").read_text().splitlines())


def test_a_failed_task_is_seen_to_have_ended(dialect, cluster):
    job_id = submit(dialect, "(exit 7)")

    (job,) = cluster.ended()
    assert (str(job.id), job.state, job.exit_code) == (job_id, "EXIT", 7)
    assert dialect.poll().get(job_id) == dialect.failed


def test_a_killed_task_can_write_its_status(dialect, cluster):
    job_id = submit(dialect, "sleep 600")
    wait_for(Path(".command.begin").exists)
    dialect.kill(job_id)

    assert [str(job.id) for job in cluster.ended()] == [job_id]
    assert Path(".exitcode").read_text() == "143"
    assert dialect.poll().get(job_id) != dialect.running


def test_elements_of_an_array_are_killed_apart_from_the_rest(dialect, cluster):
    indices = range(dialect.first_index, dialect.first_index + 3)
    directories = [Path(str(index)) for index in indices]
    for directory in directories:
        directory.mkdir()
    job_id = submit(dialect, "until [ -e ../finish ]; do sleep 0.1; done", array_size=3)
    wait_for(lambda: all((directory / ".command.begin").exists() for directory in directories))
    elements = [dialect.element(job_id, index) for index in indices]

    states = dialect.poll()
    # LSF lists each element under the id of the whole array.
    listed = [job_id] if isinstance(dialect, Lsf) else elements
    assert {states.get(name) for name in listed} == {dialect.running}, states

    dialect.kill(elements[0], elements[2])
    wait_for(cluster.jobs, lambda jobs: [job.has_ended for job in jobs] == [True, False, True])
    Path("finish").touch()
    jobs = cluster.ended()
    assert [(str(job.id), job.index) for job in jobs] == [(job_id, index) for index in indices]
    assert jobs[1].state == "DONE"
    statuses = [(directory / ".exitcode").read_text() for directory in directories]
    assert statuses == ["143", "0", "143"]


def test_slurms_warning_reaches_the_wrapper_before_the_time_limit(cluster):
    job_id = submit(Slurm(), "sleep 600", ["-t 00:01:00", "--mem-per-cpu 256M"])

    (job,) = cluster.ended()
    assert (str(job.id), job.state, job.exit_code) == (job_id, "EXIT", 143)
    assert Path(".signal").read_text() == "USR2\n"
    assert Slurm().poll()[job_id] == "F"
