"""Starts Ray's processes on this host, and ends them when the worker that asked for them ends, in whatever way.

python -m kgdist.distributed.ray_supervisor FOLDER OBJECT_STORE_BYTES [CLUSTER OWN_ADDRESS]

With no cluster to join it starts one. It prints the address, and lives until its standard input closes.
The node has a resource named like FOLDER.
"""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path

import psutil


def kill_sessions(sessions: set[int]) -> None:
    """Kill their processes, all but this one."""
    for pid in set(psutil.pids()) - {os.getpid()}:
        with suppress(ProcessLookupError, PermissionError):
            if os.getsid(pid) in sessions:
                os.kill(pid, signal.SIGKILL)


def _start(folder: str, store_bytes: str, cluster: str | None = None, own_address: str | None = None) -> str:
    # On a TPU host, Ray would ask the metadata server about it.
    resources: dict[str, float] = {Path(folder).name: 1, "TPU": 0}
    if cluster is None:
        import ray

        ray.init(
            address="local",
            num_cpus=1,
            num_gpus=0,
            resources=resources,
            object_store_memory=int(store_bytes),
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            _temp_dir=folder,
        )
        return ray.get_runtime_context().gcs_address
    options = {"address": cluster, "node-ip-address": own_address, "resources": json.dumps(resources)}
    none = ("num-cpus", "num-gpus", "min-worker-port", "max-worker-port", "dashboard-agent-listen-port")
    arguments = (
        f"--{k}={v}" for k, v in (options | dict.fromkeys(none, "0") | {"object-store-memory": store_bytes}).items()
    )
    subprocess.run([sys.executable, "-m", "ray.scripts.scripts", "start", *arguments], check=True)
    return cluster


def _end(folder: str) -> None:
    for _ in range(2):  # a process may have been starting another
        kill_sessions({os.getpid()})
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _supervise(folder: str, *arguments: str) -> None:
    def watch() -> None:
        os.read(0, 1)
        _end(folder)

    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what Ray prints is no answer
    (watcher := threading.Thread(target=watch)).start()
    try:
        print(_start(folder, *arguments), file=answer, flush=True)
        watcher.join()
    except Exception:
        traceback.print_exc()
    finally:
        _end(folder)


if __name__ == "__main__":
    _supervise(*sys.argv[1:])
