#!/usr/bin/env python3
"""Asks a real Slurm about each script in recorded/headers.json, and rewrites the answers.

Run it with Slurm's commands on PATH, and SLURM_CONF naming a file that has the recording's
`slurm_conf` lines. Jobs are submitted held and then cancelled, so the nodes need not be up.
To add a case, give it a `script`, and `arguments` if the command line has any.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

RECORDING = Path(__file__).parent / "recorded" / "headers.json"
CONF_KEYS = ("SelectType", "GresTypes", "Licenses", "MaxArraySize", "NodeName", "PartitionName")
# Where a node listens says nothing about what it accepts.
NODE_ADDRESS = re.compile(r" (NodeHostname|NodeAddr|Port)=\S+")
FIELDS = (
    "TimeLimit",
    "NumCPUs",
    "NumTasks",
    "CPUs/Task",
    "NumNodes",
    "MinMemoryNode",
    "MinMemoryCPU",
    "ArrayTaskId",
)


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def report(job_id: str) -> dict[str, str]:
    # A name may hold spaces and `=`, but it is the last thing on the first line.
    first_line, _, rest = output("scontrol", "show", "job", job_id).partition("\n")
    numbers, _, name = first_line.partition(" JobName=")
    pairs = dict(word.split("=", 1) for word in f"{numbers} {rest}".split() if "=" in word)
    return {"JobName": name} | {field: pairs[field] for field in FIELDS if field in pairs}


def record(case: dict[str, Any], directory: Path) -> dict[str, Any]:
    question = {key: case[key] for key in ("script", "arguments") if key in case}
    (directory / "job.sh").write_bytes(case["script"].encode())
    reply = subprocess.run(
        ["sbatch", "-H", "--parsable", *case.get("arguments", []), "job.sh"],
        cwd=directory,
        # sbatch would take defaults from the SBATCH_* variables.
        env={name: value for name, value in os.environ.items() if not name.startswith("SBATCH_")},
        capture_output=True,
        text=True,
    )
    if reply.returncode != 0:
        return question | {"accepted": False, "error": reply.stderr.strip()}
    job_id = reply.stdout.strip().partition(";")[0]
    try:
        return question | {"accepted": True, "reported": report(job_id)}
    finally:
        output("scancel", job_id)


def json_lines(items: list[Any]) -> str:
    return "[\n" + ",\n".join(f"    {json.dumps(item)}" for item in items) + "\n  ]"


def main() -> None:
    if "SLURM_CONF" not in os.environ:
        sys.exit("record_headers.py: set SLURM_CONF to the slurm.conf of the cluster to ask")
    conf = Path(os.environ["SLURM_CONF"]).read_text().splitlines()
    conf = [NODE_ADDRESS.sub("", line) for line in conf if line.startswith(CONF_KEYS)]
    version = output("sbatch", "--version").split()[-1]
    cases = json.loads(RECORDING.read_text())["cases"]
    with tempfile.TemporaryDirectory() as directory:
        cases = [record(case, Path(directory)) for case in cases]
    RECORDING.write_text(
        f'{{\n  "slurm": {json.dumps(version)},\n'
        f'  "slurm_conf": {json_lines(conf)},\n'
        f'  "cases": {json_lines(cases)}\n}}\n'
    )
    accepted = sum(case["accepted"] for case in cases)
    print(f"Slurm {version} accepted {accepted} of {len(cases)} scripts")


if __name__ == "__main__":
    main()
