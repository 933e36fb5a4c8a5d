"""What `launch/torchrun.sh` runs on each node: torchrun, with the addresses that work and no retry of a mistake.

python -m kgdist.distributed.torchrun NODES HOST[:PORT] COMMAND ...
"""

import ipaddress
import os
import socket
import sys
import tempfile
from pathlib import Path

import torch
from torch.distributed import run
from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.elastic.rendezvous.utils import parse_rendezvous_endpoint

from kgdist.distributed.rendezvous import address_towards

MISTAKE_STATUS = 2


def rendezvous_options(endpoint: str) -> list[str]:
    """torchrun's options for finding the other nodes.

    Left alone, it goes by this host's name. On Debian and Ubuntu that leads to 127.0.1.1, and on many networks the
    other nodes do not know it. So each node gives the address by which it reaches the first.
    """
    (host, port), seconds = parse_rendezvous_endpoint(endpoint, 29400), os.environ.get("JOIN_SECONDS", "900")
    settings, own = f"join_timeout={seconds},read_timeout={seconds}", os.environ.get("NODE_ADDRESS")
    if index := os.environ.get("NODE_INDEX"):
        settings += f",is_host={int(index == '0')}"
    if not (index and own):
        route = address_towards(host)
        is_loopback = ipaddress.ip_address(route).is_loopback
        own = own or (host if is_loopback else route)
        if is_loopback or route in (found[4][0] for found in socket.getaddrinfo(host, port)):
            endpoint = f"localhost:{port}"  # so torchrun knows that the rendezvous is here
    return [f"--rdzv-endpoint={endpoint}", f"--rdzv-conf={settings}", f"--local-addr={own}"]


def main(nodes: str, endpoint: str, *command: str) -> int | str:
    """The exit status, or a message."""
    try:
        options = rendezvous_options(endpoint)
    except (OSError, ValueError) as error:
        return f"Error: Cannot reach the first node, {endpoint}: {error}"
    options += [
        f"--nnodes={nodes}",
        f"--nproc-per-node={os.environ.get('WORKERS_PER_NODE') or torch.cuda.device_count() or 1}",
        f"--max-restarts={os.environ.get('RESTARTS') or 10}",
        "--rdzv-backend=c10d",
        "--rdzv-id=kgdist",
    ]
    with tempfile.TemporaryDirectory(prefix="kgdist-") as folder:
        os.environ["KGDIST_MISTAKE_FILE"] = str(mistake := Path(folder, "mistake"))
        # With a store for each attempt, the workers do not depend on the node that holds the rendezvous.
        os.environ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
        try:
            run.run(run.parse_args([*options, "-m", "kgdist", *command]))
        except SignalException as stop:
            return 128 + stop.sigval
        except ChildFailedError:
            return MISTAKE_STATUS if mistake.exists() else "Error: The workers failed, and no restart is left."
        return MISTAKE_STATUS * mistake.exists()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
