"""Hosts the relation store: in a Ray actor beside the leader or, for a lone worker, in its own process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from kgdist.distributed.ray_node import ray_node
from kgdist.errors import Fault
from kgdist.sharding.relation_store import Arrays, RelationStore

# Starts a method of the store, given by name, and returns a function that waits for its result. Calls keep their order.
type StoreCall = Callable[..., Callable[[], Any]]

COPIES = 4  # of the tables, that may be in Ray's object store at once


@contextmanager
def open_store(tables: Arrays, workers: int, timeout: float) -> Iterator[StoreCall]:
    """A store that starts with these tables. Arrays reach an actor through shared memory."""
    if workers == 1:
        yield partial(_call_here, RelationStore(tables))
        return
    with ray_node(COPIES * sum(table.nbytes for table in tables.values())) as resource:
        import ray

        actor = ray.remote(RelationStore).options(num_cpus=0, resources={resource: 0.001}).remote(tables)
        call = partial(_call_actor, actor, timeout)
        call("update", {})()  # so that its start is no part of the first epoch
        yield call


def _call_here(store: RelationStore, method: str, *arguments: Any) -> Callable[[], Any]:
    result = getattr(store, method)(*arguments)
    return lambda: result


def _call_actor(actor: Any, timeout: float, method: str, *arguments: Any) -> Callable[[], Any]:
    import ray

    reference = getattr(actor, method).remote(*arguments)

    def result() -> Any:
        try:
            return ray.get(reference, timeout=timeout)
        except ray.exceptions.RayTaskError:
            raise  # our own code failed there
        except ray.exceptions.GetTimeoutError as error:
            raise Fault(f"Worker 0 got no answer in {timeout:g} s from the relation actor ({method}).") from error
        except ray.exceptions.RayError as error:
            raise Fault(f"Worker 0 lost the relation actor ({method}).") from error

    return result
