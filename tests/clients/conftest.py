"""Defines the fixtures that every client test uses."""

import os
import shutil
from pathlib import Path

import pytest

from cluster import Cluster


@pytest.fixture(scope="session")
def capstan_is_on_path():
    """Keeps the suite from submitting to a real Slurm or LSF that is installed here."""
    if "CB_ENVDIR" not in os.environ:
        pytest.exit("no cluster is up: run this suite through .ci/clients", returncode=2)
    commands = Path(os.environ["CB_ENVDIR"], "bin")
    for name in ("bsub", "csub", "sbatch"):
        assert shutil.which(name) == str(commands / name), f"{name} is not Capstan's"


@pytest.fixture(autouse=True)
def cluster(capstan_is_on_path, tmp_path, monkeypatch):
    """Gives a test an idle cluster, and an empty working directory."""
    monkeypatch.chdir(tmp_path)
    cluster = Cluster()
    yield cluster
    cluster.clear()
