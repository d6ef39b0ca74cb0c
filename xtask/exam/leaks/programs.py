"""The programs of the exam. Each has a large steady holder, and a decoy that allocates more."""

from collections.abc import Callable
from dataclasses import dataclass
from threading import Event

from feeds import feed_prometheus, feed_redis


@dataclass
class Program:
    runtime: str
    # A shell command, which runs in the directory of the installed programs.
    command: str
    # A pattern for the first site's name. `None` if no site may be a finding.
    leak: str | None
    # Whether the pattern is for any function in the site's stack.
    in_stack: bool = False
    # Loads a server until the event is set. It gets the server's port and that event.
    feed: Callable[[int, Event], None] | None = None


def go() -> list[Program]:
    programs = []
    for minor in range(19, 28):
        profiled = f"./go1.{minor}-profiled"
        by_census = r"main\.session" if minor >= 22 else "objects of 1024 bytes"
        programs += [
            Program("Go", f"{profiled} sessions", "rememberSession")
            if minor % 2
            else Program("Go", f"{profiled} goroutines", "startWaiter"),
            Program("Go", f"./go1.{minor} sessions", by_census),
        ]
    prometheus = (
        "./prometheus --config.file $STATE/prometheus.yml --storage.tsdb.path $STATE/data"
        " --web.listen-address 127.0.0.1:0"
    )
    series = r"prometheus/(tsdb|scrape|model/labels|model/textparse)"
    return programs + [
        Program("Go", prometheus, series, feed=feed_prometheus),
        Program("Go", "./go1.26-profiled mappings", None),
    ]


def jvm() -> list[Program]:
    rows = [
        (11, "Serial", "", "sessions 1", "Session"),
        (11, "G1", "", "orders 1", "Order"),
        (17, "Serial", "", "uploads 1", r"^byte\[\]"),
        (17, "Serial", "-Xmn16m", "sessions 40", "Session"),
        (17, "Parallel", "", "orders 1", "Order"),
        (17, "G1", "-XX:-UsePerfData", "sessions 1", "Session"),
        (21, "Parallel", "-XX:-UseCompressedClassPointers", "images 1", r"^int\[\]"),
        (21, "G1", "", "images 1", r"^int\[\]"),
        (21, "G1", "", "sessions 40", "Session"),
        (25, "Serial", "-XX:+UseCompactObjectHeaders", "orders 1", "Order"),
        (25, "Parallel", "", "sessions 1", "Session"),
        (25, "G1", "-XX:+UseCompactObjectHeaders", "uploads 1", r"^byte\[\]"),
        (25, "G1", "", "direct 1", None),
    ]
    return [
        Program(
            "JVM",
            f"./java{release} -Xmx256m -XX:+Use{collector}GC {flags} Leaky {way} 40",
            leak,
        )
        for release, collector, flags, way, leak in rows
    ]


def python() -> list[Program]:
    rows = [
        ("3.9", "strings"),
        ("3.9", "uploads thread"),
        ("3.10", "orders"),
        ("3.11", "documents"),
        ("-debian", "blobs"),
        ("3.12", "strings thread"),
        ("3.13", "uploads"),
        ("3.14", "orders thread"),
        ("3.15", "documents"),
    ]
    return [
        Program("Python", f"./python{release} leaky.py {way}", "^remember_")
        for release, way in rows
    ] + [Program("Python", "./python3.13 leaky.py nothing", None)]


def native() -> list[Program]:
    commands = [
        "./leaky-c sessions alive",
        "./leaky-c sessions scratch",
        "./leaky-c sessions unmapped thread",
        "./leaky-c sessions pool",
        "./leaky-c images scratch",
        "./leaky-c uploads scratch thread",
        "./leaky-c log scratch",
        "env LD_PRELOAD=./libjemalloc.so ./leaky-c sessions pool",
        "./leaky-static sessions scratch",
        "./cache",
    ]
    redis = "./redis-server --bind 127.0.0.1 --port $PORT --save '' --dir $STATE"
    return [Program("native", command, "remember_") for command in commands] + [
        Program("native", redis, "hashTypeSet|hsetCommand", True, feed_redis),
        Program("native", "./leaky-c nothing pool", None),
    ]


PROGRAMS = go() + jvm() + python() + native()
