"""The cost report's predictions for the suite and the published files, beside measurements."""

import argparse
from functools import partial
from pathlib import Path

import ebb
from bench import models, published, reduced_precision
from bench.timing import cpu_name, interleave


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1.0)
    options = parser.parse_args()
    print(f"{cpu_name()}, --threads {options.threads}; milliseconds")
    print(f"{'model':<16}{'predicted':>10}{'measured':>10}{'error':>8}")
    files: list[tuple[str, models.Case | published.Case, Path]] = [
        (case.name, case, case.path) for case in models.SUITE
    ]
    files += [
        (f"{case.name} int8", case, reduced_precision.quantized(case)) for case in reduced_precision.CASES
    ]
    files += [(case.name, case, case.path) for case in published.FILES + published.HELD_OUT]
    for name, case, path in files:
        model, feeds = ebb.load(path, threads=options.threads), case.feeds()
        predicted = model.cost({name: x.shape for name, x in feeds.items()})["predicted_seconds"]
        if predicted is None:  # Its sizes depend on values.
            continue
        measured = interleave({"ebb": partial(model.run, feeds)}, options.seconds)["ebb"]
        error = predicted / measured - 1
        print(f"{name:<16}{predicted * 1e3:10.3f}{measured * 1e3:10.3f}{error:+8.0%}")


if __name__ == "__main__":
    main()
