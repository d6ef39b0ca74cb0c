"""Runs a program as a container would, and inspects it."""

import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread
from typing import Any

from feeds import PROMETHEUS_CONFIG
from programs import Program

MARKER = "zz9-plural-z-alpha"
# The program gets another user, and a root that is read-only but for its state.
CONTAINER = """
mount --bind $STATE $STATE; mount -o remount,bind,ro /
exec setpriv --reuid 65534 --regid 65534 --clear-groups \\
    --inh-caps +dac_read_search --ambient-caps +dac_read_search"""


@dataclass
class Inspection:
    answer: dict[str, Any]
    core_share: float
    peak_mib: float


def resident_mib(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if "RssAnon" in line) / 1024


@contextmanager
def running(program: Program, started_mib: int = 40) -> Iterator[tuple[int, int]]:
    """Yields the process id and its port, once the process has this much memory."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as state:
        os.chmod(state, 0o777)
        Path(state, "prometheus.yml").write_text(PROMETHEUS_CONFIG % port)
        process = subprocess.Popen(
            ["unshare", "-m", "sh", "-ec", f"{CONTAINER} {program.command}"],
            env=os.environ | {"MARKER": MARKER, "STATE": state, "PORT": str(port)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        done = Event()
        feeder = Thread(target=program.feed, args=(port, done))
        feeder.start()
        try:
            while resident_mib(process.pid) < started_mib:
                assert process.poll() is None, f"{program.command} has failed"
                time.sleep(0.1)
            yield process.pid, port
        finally:
            done.set()
            feeder.join()
            process.kill()
            process.wait()


def inspect(pid: int, seconds: int) -> Inspection:
    command = [os.environ["NODESCOPE"], "inspect", "--json", f"--for={seconds}s"]
    agent = subprocess.Popen([*command, str(pid)], stdout=subprocess.PIPE, text=True)
    assert agent.stdout
    text = agent.stdout.read()
    _, status, usage = os.wait4(agent.pid, 0)
    assert MARKER not in text, "the answer holds the program's data"
    return Inspection(
        json.loads(text) if status == 0 else {"sites": [], "sites_explain_ratio": 0},
        (usage.ru_utime + usage.ru_stime) / seconds,
        usage.ru_maxrss / 1024,
    )
