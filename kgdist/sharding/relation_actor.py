"""Hosts the relation store in a Ray actor beside the leader."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kgdist.distributed.ray_node import ray_node
from kgdist.errors import Fault
from kgdist.models.mixture.components import Arrays
from kgdist.sharding.relation_store import RelationStore, Revisable


@contextmanager
def relation_actor(tables: Arrays, revisable: Revisable, workers: int, timeout: float) -> Iterator[Any]:
    """An object with the methods of `RelationStore`, which run in the actor."""
    with ray_node(2 * (workers + 2) * sum(table.nbytes for table in tables.values())) as resource:
        import ray

        actor = ray.remote(RelationStore).options(num_cpus=0, resources={resource: 0.001}).remote(tables, revisable)
        yield _Remote(actor, timeout)


class _Remote:
    def __init__(self, actor: Any, timeout: float) -> None:
        self._actor, self._timeout = actor, timeout

    def __getattr__(self, method: str) -> Any:
        import ray

        def call(*arguments: Any) -> Any:
            try:
                return ray.get(getattr(self._actor, method).remote(*arguments), timeout=self._timeout)
            except ray.exceptions.RayTaskError:
                raise  # our own code failed there
            except ray.exceptions.GetTimeoutError as error:
                raise Fault(
                    f"Worker 0 got no answer in {self._timeout:g} s from the relation actor ({method})."
                ) from error
            except ray.exceptions.RayError as error:
                raise Fault(f"Worker 0 lost the relation actor ({method}).") from error

        return call
