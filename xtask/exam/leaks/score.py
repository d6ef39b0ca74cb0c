"""Scores the sites that `nodescope inspect` names in 15 seconds.

score.py [PATTERN]  the programs whose command or runtime matches
"""

import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from programs import PROGRAMS, Program
from container import inspect, running

SECONDS = 15
# A warning comes only after some growth, so the start of a program is never what is searched.
GROWTH_BEFORE_SECONDS = 5
PARALLEL_PROGRAMS = 4
MIN_RIGHT = {"Go": 0.9, "JVM": 0.9, "Python": 0.75, "native": 0.75}
MAX_WRONG = 0.05


@dataclass
class Mark:
    program: Program
    is_right: bool
    is_finding: bool


def sit(program: Program) -> Mark:
    with running(program) as (pid, _):
        time.sleep(GROWTH_BEFORE_SECONDS)
        answer = inspect(pid, SECONDS).answer
    first = answer["sites"][0] if answer["sites"] else {}
    names = [first.get("name", "")]
    if program.in_stack:
        names += [frame["function"] for frame in first.get("stack", [])]
    is_right = any(program.leak and re.search(program.leak, name) for name in names)
    ratio = answer["sites_explain_ratio"]
    mark = Mark(program, is_right, ratio >= 0.5)

    word = "right" if is_right else "WRONG" if mark.is_finding else "no finding"
    site = " ".join(
        str(first[key]) for key in ["name", "line", "basis"] if key in first
    )
    # One write keeps the line whole while other threads print theirs.
    line = f"{word:10} {ratio:4.2f}  {program.command[:70]:70} {site}\n"
    print(line, end="", flush=True)
    return mark


def main() -> None:
    pattern = "".join(sys.argv[1:])
    chosen = [own for own in PROGRAMS if re.search(pattern, own.runtime + own.command)]
    with ThreadPoolExecutor(PARALLEL_PROGRAMS) as pool:
        marks = list(pool.map(sit, chosen))

    print("\n| Runtime | Leaks | Named first | As a finding |\n|---|---|---|---|")
    has_passed = True
    for runtime, share in MIN_RIGHT.items():
        own = [m for m in marks if m.program.runtime == runtime and m.program.leak]
        right = [mark for mark in own if mark.is_right]
        findings = sum(mark.is_finding for mark in right)
        print(f"| {runtime} | {len(own)} | {len(right)} | {findings} |")
        has_passed &= len(right) >= share * len(own)
    wrong = sum(mark.is_finding and not mark.is_right for mark in marks)
    print(f"\n{wrong} of {len(marks)} programs got a wrong site as a finding.")
    if not marks or not has_passed or wrong > MAX_WRONG * len(marks):
        sys.exit("the scores are below their targets")


main()
