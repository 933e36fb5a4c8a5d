"""Logs a run to MLflow. A resumed run goes on in the same MLflow run."""

import logging
import os
import posixpath
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kgdist.errors import KgdistError
from kgdist.isolation import environment
from kgdist.runs.history import Epoch, numbers
from kgdist.runs.run import Run

logger = logging.getLogger(__name__)


@contextmanager
def track(run: Run, epochs_done: int) -> Iterator[Callable[[Epoch], None]]:
    """A function that logs the next epoch. Once training is under way, a fault of MLflow's is only a warning."""
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        raise KgdistError("The setting mlflow needs the variable MLFLOW_TRACKING_URI.")
    with environment({"MLFLOW_DISABLE_TELEMETRY": os.environ.get("MLFLOW_DISABLE_TELEMETRY", "true")}):
        from mlflow import MlflowClient  # an extra
        from mlflow.entities import Metric, Param
        from mlflow.exceptions import MlflowException

        name, key = os.environ.get("MLFLOW_EXPERIMENT_NAME", "kgdist"), f"{zlib.crc32(str(run.folder).encode()):08x}"
        try:
            client = MlflowClient()
            found = client.get_experiment_by_name(name)
            experiment = found.experiment_id if found else client.create_experiment(name)
            earlier = client.search_runs([experiment], f"tags.kgdist_key = '{key}'") if epochs_done else []
            tags = {"kgdist_key": key, "kgdist_run": str(run.folder)}
            own = (
                earlier[0]
                if earlier
                else client.create_run(experiment, None, tags, posixpath.basename(str(run.folder)))
            )
            id_, settings = own.info.run_id, run.config.settings()
            client.log_batch(id_, params=[Param(k, str(v)) for k, v in settings.items() if k not in own.data.params])
        except MlflowException as error:
            raise KgdistError(f"Cannot log to MLflow: {type(error).__name__} {error.error_code}.") from error

        @contextmanager
        def forgiven() -> Iterator[None]:
            try:
                yield
            except MlflowException as error:
                logger.warning(f"MLflow has missed something: {error.error_code}.")

        @forgiven()
        def log(epoch: Epoch) -> None:
            nonlocal epochs_done
            epochs_done += 1
            now = int(time.time() * 1000)
            client.log_batch(id_, [Metric(name, value, now, epochs_done) for name, value in numbers(epoch)])

        status = "FAILED"
        try:
            yield log
            status = "FINISHED"
        finally:
            with forgiven():
                client.set_terminated(id_, status)
