"""Measures what a search costs a busy server, and what it costs the agent on a 4 GiB heap."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from container import inspect, running
from feeds import connect
from programs import Program

PAIRS = 15
# A shorter search of this server sometimes ends with no answer.
SECONDS = 8
LARGE_HEAPS = [
    "env TABLE_MIB=4096 ./go1.26-profiled sessions",
    "env TABLE_MIB=4096 ./go1.26 sessions",
    "./java21 -Xmx5g -Xmn32m -XX:+UseG1GC Leaky sessions 1 4096",
    "./java21 -Xms5g -Xmx5g -Xmn32m -XX:+UseSerialGC Leaky sessions 1 4096",
]


def commands_served(port: int) -> int:
    with connect(port) as server, server.makefile() as replies:
        server.sendall(b"INFO stats\r\n")
        lines = (line for line in replies if "total_commands_processed" in line)
        return int(next(lines).split(":")[1])


def throughput(port: int) -> float:
    before, began = commands_served(port), time.monotonic()
    time.sleep(SECONDS)
    return (commands_served(port) - before) / (time.monotonic() - began)


def loss_of_busy_server() -> None:
    """Redis takes all the writes that it can into ever new keys, with and without a search."""
    command = "./redis-server --bind 127.0.0.1 --port $PORT --save '' --dir $STATE"
    with running(Program("native", command, None), 0) as (pid, port):
        connect(port).close()
        load = (
            f"redis-benchmark -h 127.0.0.1 -p {port} -t set -r 2000000000 -c 20 -l -q"
        )
        client = subprocess.Popen(load.split(), stdout=subprocess.DEVNULL)
        ratios = []
        with ThreadPoolExecutor() as pool:
            without = throughput(port)
            for _ in range(PAIRS):
                search = pool.submit(inspect, pid, SECONDS)
                during = throughput(port)
                assert search.result().answer["sites"], "the search found nothing"
                before, without = without, throughput(port)
                ratios.append(2 * during / (before + without))
        client.kill()
    low, *_, high = sorted(ratios)
    print(
        f"Redis serves {without:.0f} commands a second. During a search it serves"
        f" {median(ratios):.1%} of that (median of {PAIRS}; {low:.1%} to {high:.1%})."
    )


def main() -> None:
    loss_of_busy_server()
    print(
        "\n| Program | Share of a core | Peak memory | First site |\n|---|---|---|---|"
    )
    for command in LARGE_HEAPS:
        with running(Program("", command, None), 4100) as (pid, _):
            time.sleep(20)
            cost = inspect(pid, 15)
        first = [site["name"] for site in cost.answer["sites"]][:1]
        print(
            f"| {command} | {cost.core_share:.1%} | {cost.peak_mib:.0f} MiB | {first} |"
        )


main()
