"""The cost report's predictions for the suite, beside measurements."""

import argparse
import json
import subprocess
import time
from functools import partial

import ebb
from bench import models, reduced_precision
from bench.timing import cpu_name, interleave, program


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1.0)
    options = parser.parse_args()
    print(f"{cpu_name()}, --threads {options.threads}; milliseconds")
    print(f"{'model':<16}{'predicted':>10}{'measured':>10}{'error':>8}{'`ebb cost` took':>18}")
    files = [(case.name, case, case.path) for case in models.SUITE]
    files += [
        (f"{case.name} int8", case, reduced_precision.quantized(case)) for case in reduced_precision.CASES
    ]
    for name, case, path in files:
        command = [
            program("cli/ebb"),
            "cost",
            str(path),
            *case.flags,
            f"--threads={options.threads}",
            "--json",
        ]
        subprocess.check_output(command)  # Calibrates, if this machine has not been.
        start = time.perf_counter()
        predicted = json.loads(subprocess.check_output(command))["predicted_seconds"]
        answered = time.perf_counter() - start
        run = partial(ebb.load(path, threads=options.threads).run, case.feeds())
        measured = interleave({"ebb": run}, options.seconds)["ebb"]
        error = predicted / measured - 1
        print(f"{name:<16}{predicted * 1e3:10.3f}{measured * 1e3:10.3f}{error:+8.0%}{answered * 1e3:18.1f}")


if __name__ == "__main__":
    main()
