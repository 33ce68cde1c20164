"""Starts real ranks, which talk over shared memory and loopback alone."""

import subprocess
import sys
from pathlib import Path


def launcher(count):
    local = ["--mca", "btl", "self,vader", "--mca", "pml", "ob1", "--mca", "oob_tcp_if_include", "lo"]
    prompt = ["--mca", "odls_base_sigkill_timeout", "0"]
    return [
        "mpirun",
        "--allow-run-as-root",
        "--oversubscribe",
        "--bind-to",
        "none",
        *local,
        *prompt,
        "-n",
        str(count),
    ]


def launch(count, *command, fails=False):
    done = subprocess.run([*launcher(count), *map(str, command)], capture_output=True, text=True, timeout=300)
    assert (done.returncode != 0) == fails, done.stdout + done.stderr
    return done


def run_scenarios(count, *names, **options):
    return launch(count, sys.executable, Path(__file__).with_name("scenarios.py"), *names, **options)
