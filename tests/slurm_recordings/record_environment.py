#!/usr/bin/env python3
"""Runs each line of recorded/environment.json on a real Slurm, and prints the recording anew.

Run it with SLURM_CONF set, as a user `ann` (uid and gid 4001, shell /bin/bash, account `lab`)
whose ~/.profile is the recording's `profile`. The cluster is `peer`, with a partition `main` of
one node `n1`. To add a case, give it a `line` that leaves the output of `env` in the file `out`.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

RECORDING = Path(__file__).parent / "recorded" / "environment.json"
# Variables with these endings differ between runs or machines, so only their names are kept.
UNSTABLE = ["JOB_ID", "JOBID", "PID", "PORT", "PWD", "PATH", "HOME", "SUBMIT_DIR", "SUBMIT_HOST"]
UNSTABLE += ["SLURM_CONF", "SLURM_WORKING_CLUSTER", "SHLVL"]


def record(line: str, submitter: dict[str, str]) -> dict[str, str | None]:
    inherited = {name: os.environ[name] for name in ("PATH", "HOME", "SLURM_CONF")}
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(
            ["sh", "-c", line],
            cwd=directory,
            env=inherited | submitter,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            check=True,
        )
        printed = (Path(directory) / "out").read_text().splitlines()
    pairs = sorted(variable.split("=", 1) for variable in printed)
    return {name: None if name.endswith(tuple(UNSTABLE)) else value for name, value in pairs}


def main() -> None:
    recording = json.loads(RECORDING.read_text())
    version = subprocess.check_output(["sbatch", "--version"], text=True).split()[-1]
    cases = [
        {"line": case["line"], "variables": record(case["line"], recording["submitter"])}
        for case in recording["cases"]
    ]
    print(f'{{\n  "slurm": {json.dumps(version)},')
    for key in ("profile", "submitter"):
        print(f'  "{key}": {json.dumps(recording[key])},')
    print('  "cases": [\n' + ",\n".join(f"    {json.dumps(case)}" for case in cases) + "\n  ]\n}")


if __name__ == "__main__":
    main()
