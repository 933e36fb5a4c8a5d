"""Test hosts: network namespaces with no default route and no folder in common, and commands to watch on them."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from benchmarks.network import ip, kill_all, namespaces

ROOT = Path(__file__).parents[1]
PATH = os.pathsep.join([str(Path(sys.executable).parent), str(ROOT / "launch"), os.environ["PATH"]])
QUIET_RAY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "disabled://"}

# Each host sees its own folder as its home, and its own changes to /etc.
_ENTER = """
hostname "$1"
mount -t overlay overlay -o "lowerdir=/etc,upperdir=$HOME/$1/etc,workdir=$HOME/$1/work" /etc
mount --bind "$HOME/$1/home" "$HOME"
cd "$HOME"; shift; exec "$@"
"""


def require(condition, reason):
    if not condition:
        (pytest.fail if os.environ.get("KGDIST_REQUIRE_PARTS") else pytest.skip)(reason)


def until(condition, seconds=120, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return result


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Job:
    """A running command, and all the processes that it has been seen to start."""

    def __init__(self, *command, environment=None):
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        environment = os.environ | {"PATH": PATH} | (environment or {})
        self.process = subprocess.Popen(list(map(str, command)), stdout=self._output, stderr=self._log, env=environment)
        self.family, self.names = {psutil.Process(self.process.pid)}, set()
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self):
        while self.process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                self.names |= {process.name() for process in self.members()}
            time.sleep(0.5)

    def members(self):
        with suppress(psutil.NoSuchProcess):
            self.family = self.family | set(psutil.Process(self.process.pid).children(recursive=True))
        return sorted(filter(is_alive, self.family), key=lambda process: process.pid)

    @property
    def log(self):
        return self.output + os.pread(self._log.fileno(), 1 << 24, 0).decode(errors="replace")

    @property
    def output(self):
        return os.pread(self._output.fileno(), 1 << 24, 0).decode()

    def wait(self, seconds=300):
        """The exit status, once nothing is left of the command."""
        try:
            self.process.wait(seconds)
            until(lambda: not any(map(is_alive, self.family)), 15)
        except (subprocess.TimeoutExpired, AssertionError):
            left = [process.cmdline()[:4] for process in self.family if is_alive(process)]
            self.kill()
            pytest.fail(f"Still running: {left}\n{self.log}")
        return self.process.returncode

    def succeed(self):
        assert self.wait() == 0, self.log
        return self.output

    def kill(self):
        for process in self.members():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


class Host:
    def __init__(self, name, address, folder):
        self.name, self.address, self._folder = name, address, folder
        self.etc, self.home = folder / name / "etc", folder / name / "home"
        for path in (self.etc, self.home, folder / name / "work"):
            path.mkdir(parents=True)
        (self.home / "ray_bootstrap_config.yaml").write_text("{}\n")

    def start(self, *command, environment=None):
        own = {"HOME": str(self._folder), "TMPDIR": str(self._folder), "OMP_NUM_THREADS": "1"} | QUIET_RAY
        enter = "ip", "netns", "exec", self.name, "unshare", "--mount", "--uts", "sh", "-ec", _ENTER, "sh", self.name
        return Job(*enter, *command, environment=own | (environment or {}))

    def link(self, state):
        ip("link", "set", self.name, state)

    def kill_all(self):
        kill_all(self.name)


@contextmanager
def network(count):
    """Yields this machine's address as the hosts see it, and the hosts."""
    require(sys.platform == "linux" and os.geteuid() == 0 and shutil.which("ip"), "test hosts need root and iproute2")
    # The folder's path is short, for sockets.
    with tempfile.TemporaryDirectory(prefix="kg", dir="/tmp") as folder, namespaces(count) as (gateway, addresses):
        hosts = [Host(name, address, Path(folder)) for name, address in addresses.items()]
        for host in hosts:
            # As on Debian and Ubuntu, a host's own name leads to loopback.
            names = "".join(f"{'127.0.1.1' if other is host else other.address} {other.name}\n" for other in hosts)
            (host.etc / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
            (host.etc / "nsswitch.conf").write_text("hosts: files\n")
        yield gateway, hosts
