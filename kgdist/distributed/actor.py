"""Hosts the relation store in a Ray actor, on a private Ray that listens on loopback and calls no one."""

import logging
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from kgdist.distributed.store import RelationStore
from kgdist.errors import KgdistError
from kgdist.meanings.components import Arrays

SMALLEST_OBJECT_STORE = 1 << 28
LONGEST_PARENT = 28  # Ray keeps sockets in its folder, and their paths must be short


@contextmanager
def relation_actor(tables: Arrays, workers: int) -> Iterator[Any]:
    """An object with the methods of `RelationStore`, which run in the actor."""
    parent = None if len(tempfile.gettempdir()) <= LONGEST_PARENT else "/tmp"
    with tempfile.TemporaryDirectory(prefix="ray-", dir=parent, ignore_cleanup_errors=True) as folder:
        with patch.dict(os.environ, _private_environment(Path(folder))):
            import ray  # reads some of that environment

            ray.init(
                address="local",
                num_cpus=1,
                num_gpus=0,
                resources={"TPU": 0},  # on a TPU host Ray would ask the metadata server about it
                object_store_memory=max(
                    SMALLEST_OBJECT_STORE, 2 * (workers + 2) * sum(t.nbytes for t in tables.values())
                ),
                include_dashboard=False,
                logging_level=logging.ERROR,
                log_to_driver=False,
                _temp_dir=folder,
            )
        try:
            yield _Remote(ray.remote(RelationStore).remote(tables))
        finally:
            ray.shutdown()


def _private_environment(home: Path) -> dict[str, str]:
    # Unless its home has this file, Ray asks the metadata hosts of several clouds where it is running.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled://",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only, with no route look-up to a public host
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }


class _Remote:
    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def __getattr__(self, method: str) -> Any:
        import ray

        def call(*arguments: Any) -> Any:
            try:
                return ray.get(getattr(self._actor, method).remote(*arguments))
            except ray.exceptions.RayActorError as error:
                raise KgdistError("The relation actor died. Repeat the command to resume.") from error

        return call
