"""A plain `mpiexec` finds the job's hosts in its variables, and uses srun or blaunch."""

import json
from pathlib import Path

import pytest

from cluster import HOSTS, run, wait_for

# Where Open MPI is installed too, Debian gives the plain name `mpiexec` to Open MPI.
MPIEXEC = "mpiexec.mpich"
RANKS = 4
SUBMIT = {
    "lsf": ["bsub", "-n", str(RANKS), "-R", "span[ptile=2]", "-o", "log"],
    "slurm": ["sbatch", "-N", "2", "--ntasks-per-node=2", "-o", "log", "--wrap"],
}

pytestmark = pytest.mark.parametrize("dialect", SUBMIT)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    program = tmp_path_factory.mktemp("mpich") / "ranks"
    source = Path(__file__).with_name("ranks.c")
    run("mpicc.mpich", "-Wall", "-Wextra", "-Werror", "-o", str(program), str(source))
    return program


@pytest.fixture(autouse=True)
def _show_log(tmp_path):
    yield
    if (tmp_path / "log").exists():
        print((tmp_path / "log").read_text())


def reports():
    texts = [path.read_text() for path in sorted(Path().glob("rank-*"))]
    return [json.loads(text) for text in texts if text.endswith("\n")]


def is_alive(pid):
    try:
        stat = Path(f"/proc/{pid}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False
    return stat.rpartition(") ")[2][0] != "Z"


def test_ranks_on_two_hosts_form_one_world(dialect, program, cluster):
    run(*SUBMIT[dialect], f"{MPIEXEC} {program}")

    (job,) = cluster.ended()
    assert (job.state, job.slots, set(job.hosts)) == ("DONE", RANKS, HOSTS)
    ranks = reports()
    assert [(rank["size"], rank["sum"]) for rank in ranks] == [(RANKS, sum(range(RANKS)))] * RANKS
    assert sorted(rank["host"] for rank in ranks) == sorted([*HOSTS] * 2)


def test_ckill_leaves_no_rank_alive(dialect, program, cluster):
    run(*SUBMIT[dialect], f"{MPIEXEC} {program} linger")
    ranks = wait_for(reports, lambda ranks: len(ranks) == RANKS)
    assert {rank["host"] for rank in ranks} == HOSTS
    pids = {rank[process] for rank in ranks for process in ("pid", "proxy")}
    assert all(map(is_alive, pids))

    (job,) = cluster.running(1)
    run("ckill", str(job.id))
    assert [job.state for job in cluster.ended()] == ["EXIT"]
    assert not set(filter(is_alive, pids))
