"""Defines the functions that the Python clients run in jobs. Jobs find it through PYTHONPATH."""

import os
import time
from pathlib import Path


def job_id() -> int:
    return int(os.environ["CB_JOBID"])


def square(number: int) -> tuple[int, int]:
    return number * number, job_id()


def start_and_linger(marker: Path) -> None:
    marker.touch()
    time.sleep(600)


def host() -> str:
    return os.environ["CB_EXEC_HOST"]
