"""Parses a YAML file with PyYAML's C loader for each line of input, and says how long it took."""

import sys
import time

import yaml

for line in sys.stdin:
    with open(line.strip(), "rb") as file:
        started = time.monotonic_ns()
        try:
            list(yaml.load_all(file, Loader=yaml.CSafeLoader))
            outcome = "ok"
        except yaml.YAMLError:
            outcome = "failed"
        print(outcome, time.monotonic_ns() - started, flush=True)
