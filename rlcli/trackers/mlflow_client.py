"""MLflow. Its client shortens values, and splits batches of parameters, to fit its limits."""

import os
import re
import time
from pathlib import Path
from typing import Any

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Param, Run, RunTag

from rlcli.settings import dotted
from rlcli.trackers.base import Ending, Link, Row, Subject

_LONGEST_NAME, _MOST_METRICS = 250, 1000
_STATUS = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}


class Client:
    url = None

    def __init__(self, subject: Subject) -> None:
        # Its own retries take minutes, and the follower tries again anyway.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
        self._client = MlflowClient()
        run = self._earlier_run(subject.read_link().id) or self._new_run(subject)
        self._id, self._latest = run.info.run_id, run.data.metrics
        self.sent = int(self._latest.get("step", -1))
        self._client.update_run(self._id, status="RUNNING")
        config = {_name(k): str(v) for k, v in dotted.flatten(subject.config).items()}
        old = run.data.params
        params = [Param(k, v) for k, v in config.items() if k not in old]
        # A parameter can never change, so what a resume overrides becomes a tag.
        changed = {
            k for k in old.keys() & config.keys() if old[k] != config[k] or k in run.data.tags
        }
        tags = [RunTag(key, config[key]) for key in changed]
        self._client.log_batch(self._id, params=params, tags=tags)

    def _earlier_run(self, run_id: str | None) -> Run | None:
        try:
            run = self._client.get_run(run_id) if run_id else None
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":  # as on another server
                raise
            return None
        return run if run and run.info.lifecycle_stage == "active" else None

    def _new_run(self, subject: Subject) -> Run:
        tags = {"group": subject.group} if subject.group else {}
        run = self._client.create_run(self._experiment(), tags=tags, run_name=subject.name)
        subject.write_link(Link(run.info.run_id))
        return run

    def _experiment(self) -> str:
        if chosen := os.getenv("MLFLOW_EXPERIMENT_ID"):
            return chosen
        name = os.getenv("MLFLOW_EXPERIMENT_NAME") or "rlcli"
        if not (found := self._client.get_experiment_by_name(name)):
            try:
                return self._client.create_experiment(name)
            except MlflowException:  # another job may have been quicker
                if not (found := self._client.get_experiment_by_name(name)):
                    raise
        return str(found.experiment_id)

    def log(self, rows: list[Row]) -> None:
        for row in rows:
            if row.clip:
                self._client.log_artifact(self._id, str(row.clip), "videos")
        # "step" tells a resume how far the server has got.
        self._log([(row.step, row.metrics | {"step": row.step}) for row in rows])

    def _log(self, rows: list[tuple[int, dict[str, float]]]) -> None:
        """Each request holds whole rows, so that a failed one leaves no step half sent."""
        now, batch = int(1000 * time.time()), list[Metric]()
        for step, metrics in rows:
            if len(batch) + len(metrics) > _MOST_METRICS:
                self._client.log_batch(self._id, batch)
                batch = []
            batch += [Metric(_name(name), value, now, step) for name, value in metrics.items()]
        self._client.log_batch(self._id, batch)

    def log_result(self, result: dict[str, Any], files: list[Path], best: Path | None) -> None:
        flat = {f"result/{key}": value for key, value in dotted.flatten(result).items()}
        if self._latest.get("result/steps") != result["steps"]:
            numbers = {k: float(v) for k, v in flat.items() if isinstance(v, int | float)}
            self._log([(result["steps"], numbers)])
        for key in "backend", "ended_by":
            self._client.set_tag(self._id, f"result/{key}", result[key])
        for path in files:
            self._client.log_artifact(self._id, str(path))
        if best:
            self._client.log_artifacts(self._id, str(best), "best")

    def end(self, ending: Ending) -> None:
        self._client.set_terminated(self._id, _STATUS[ending])


def _name(name: str) -> str:
    """MLflow takes only names that are plain relative paths, and one bad name fails its batch."""
    parts = re.sub(r"[^\w./ -]", "_", name[:_LONGEST_NAME]).split("/")
    return "/".join(part.strip(". ") or "_" for part in parts)[:_LONGEST_NAME]
