"""A real S3 server, SeaweedFS, behind a relay that can delay requests or cut them off."""

import json
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import fsspec

from benchmarks.common import ROOT

PARTS = ROOT / ".parts/bin"  # see launch/test-parts.sh
KEY, SECRET, BUCKET = "test", "not-a-real-secret", "kgdist"


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def running(*command: object, log: Path) -> Iterator[None]:
    with log.open("w") as file, subprocess.Popen(list(map(str, command)), stdout=file, stderr=file) as process:
        try:
            yield
        finally:
            process.kill()


@contextmanager
def seaweed(folder: Path) -> Iterator[tuple[int, fsspec.AbstractFileSystem]]:
    """Its port on loopback, and a client."""
    identity = {
        "name": "t",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    options = {"dir": folder, "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "master.telemetry": "false", "s3": "true"}
    options |= {
        "master.volumeSizeLimitMB": 256,
        "volume.max": 100,
        "s3.port.iceberg": 0,
        "s3.config": folder / "s3.json",
    }
    with running(PARTS / "weed", "server", *(f"-{k}={v}" for k, v in (options | ports).items()), log=folder / "log"):
        client = fsspec.filesystem(
            "s3",
            key=KEY,
            secret=SECRET,
            endpoint_url=f"http://127.0.0.1:{ports['s3.port']}",
            client_kwargs={"region_name": "us-east-1"},
            use_listings_cache=False,
        )
        for attempt in reversed(range(60)):
            try:
                with suppress(FileExistsError):
                    client.mkdir(BUCKET)
                client.pipe_file(f"{BUCKET}/ready", b"ready")
                break
            except Exception:
                if not attempt:
                    raise
                time.sleep(1)
        yield ports["s3.port"], client


class Relay:
    def __init__(self, port: int, address: str = "127.0.0.1") -> None:
        self.delay, self.is_down, self.refused, self.requests = 0.0, False, 0, []
        self._port, self._listener = port, socket.create_server((address, 0))
        self.environment = {
            "AWS_ENDPOINT_URL": "http://{}:{}".format(*self._listener.getsockname()),
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": address,
            "no_proxy": address,
        }
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
                for end in ends:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for source, target in (ends, ends[::-1]):
                    threading.Thread(target=self._pass_on, args=(source, target), daemon=True).start()

    def _pass_on(self, source: socket.socket, target: socket.socket) -> None:
        with source, suppress(OSError):
            while data := source.recv(1 << 20):
                if self.is_down:
                    self.refused += 1
                    break
                if data.startswith((b"GET /", b"HEAD /", b"PUT /", b"POST /", b"DELETE /")):
                    self.requests.append(data.partition(b"\r\n\r\n")[0].decode(errors="replace"))
                    time.sleep(self.delay)
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
