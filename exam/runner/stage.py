"""What a case's driver works with. `docs/internals/contributing.md` has an example."""

import http.client
import os
import random
import shlex
import socket
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from agent import Agent
from pod import Pod, RealPod
from volume import Volume

POLL_SECONDS = 0.25
# A guest's clock runs on while it waits for a file, so this is far more than a start needs.
PATIENCE_SECONDS = 600


class Died(BaseException):
    """The workload has run out of memory, which ends the driver."""


@dataclass
class Program:
    process: "subprocess.Popen[bytes]"
    log_path: Path

    @property
    def pid(self) -> int:
        return self.process.pid

    def log(self) -> str:
        """Returns all that the program has written to its standard output and error."""
        return self.log_path.read_text(errors="replace")

    def has_exited(self) -> bool:
        return self.process.poll() is not None

    def signal(self, number: int) -> None:
        self.process.send_signal(number)

    def send(self, data: bytes) -> None:
        """Writes to the program's standard input."""
        assert self.process.stdin
        self.process.stdin.write(data)
        self.process.stdin.flush()


@dataclass
class Stage:
    pod: Pod
    # `None` in a rehearsal.
    agent: Agent | None
    # The case's files, with its packages and what it has built. Programs get it as $CASE.
    case: Path
    # An empty directory on a disk, in which the programs start.
    directory: Path
    # An empty directory in memory, like an emptyDir with the medium Memory.
    tmpfs: Path
    # Whether this is the control, in which the driver applies the report's fix.
    fixed: bool
    # The `arguments` of the case's file.
    arguments: str
    random: random.Random
    limit_mib: int = 0
    # The variables of the programs in `app`.
    variables: dict[str, str] = field(default_factory=dict)
    # What the workload does again now and then, if it is watched for long.
    routine: Callable[[], object] | None = None
    culprit: Program | None = None
    programs: list[Program] = field(default_factory=list)
    signs_of_death: list[Callable[[], bool]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.volume = Volume(self.directory / "kubelet")
        # Where the programs see the files of `write_config`.
        is_real = isinstance(self.pod, RealPod)
        self.config = Path("/etc/app") if is_real else self.volume.path

    def set_limit(self, mib: int) -> None:
        self.limit_mib = mib
        self.pod.set_limit(mib)

    def write_config(self, files: dict[str, str]) -> None:
        """Creates the ConfigMap, or edits it. Create it before its programs start."""
        self.volume.write(files)

    def start(self, command: str, container: str = "app") -> Program:
        """Starts a shell command, which must stay in the foreground.

        Only `app` has the limit. Use another container for a client or a server beside it.
        """
        script = (
            f". {self.case}/environment; {self.pod.entry(container)}; exec {command}"
        )
        if self.volume.versions and self.config != self.volume.path:
            self.config.mkdir(exist_ok=True)
            mount = f"mount --bind -o ro {self.volume.path} {self.config}"
            script = f"exec unshare --mount sh -ec {shlex.quote(f'{mount}; {script}')}"
        log_path = self.directory / f"output-{len(self.programs)}.log"
        with log_path.open("w") as log:
            process = subprocess.Popen(
                ["sh", "-ec", script],
                cwd=self.directory,
                env=os.environ | (self.variables if container == "app" else {}),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )
        self.programs.append(Program(process, log_path))
        return self.programs[-1]

    def run(self, command: str, container: str = "client") -> str:
        """Runs a shell command to its successful end, and returns its output."""
        program = self.start(command, container)
        self.wait_until(program.has_exited)
        assert program.process.returncode == 0, f"{command} failed: {program.log()}"
        return program.log()

    def dies_when(self, sign: Callable[[], bool]) -> None:
        """Adds a death that is not the kernel's kill, such as a runtime's own error."""
        self.signs_of_death.append(sign)

    def has_died(self) -> bool:
        return self.pod.has_killed() or any(sign() for sign in self.signs_of_death)

    def wait(self, seconds: float, poll_seconds: float = POLL_SECONDS) -> None:
        """Like every wait here, this raises `Died` once the workload has died."""
        end = time.monotonic() + seconds
        while not self.has_died():
            left = end - time.monotonic()
            if left <= 0:
                return
            time.sleep(min(left, poll_seconds))
        raise Died

    def wait_until(self, condition: Callable[[], object]) -> None:
        end = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < end, "what the driver waits for has not happened"
            self.wait(POLL_SECONDS)

    def wait_for_log(self, program: Program, text: str) -> None:
        self.wait_until(lambda: text in program.log() or self.is_gone(program))
        assert text in program.log(), f"the program has exited without {text!r}"

    def wait_for_port(self, program: Program, port: int = 8080) -> None:
        def is_open() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        self.wait_until(lambda: is_open() or self.is_gone(program))
        assert not program.has_exited(), "the program has exited"

    def is_gone(self, program: Program) -> bool:
        """Whether the program has exited for any reason but a lack of memory."""
        return program.has_exited() and not self.has_died()

    def repeat(
        self, action: Callable[[int], object], per_second: float, seconds: float
    ) -> None:
        """Calls `action` with 0, 1, 2 and so on. A slow action makes this last longer."""
        began = time.monotonic()
        for number in range(round(per_second * seconds)):
            action(number)
            self.wait(began + (number + 1) / per_second - time.monotonic())

    def request(
        self,
        path: str = "/",
        body: bytes | None = None,
        headers: dict[str, str] | None = None,
        port: int = 8080,
    ) -> tuple[int, bytes]:
        """Sends a GET, or a POST of the body, on a new connection. Returns status and body."""
        connection = http.client.HTTPConnection("127.0.0.1", port, PATIENCE_SECONDS)
        try:
            method = "GET" if body is None else "POST"
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()
