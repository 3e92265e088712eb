"""The table of tasks."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, SerializeAsAny

from inl_scale.config.tasks import TaskSettings
from inl_scale.tasks.binary import Binary
from inl_scale.tasks.multiclass import Multiclass
from inl_scale.tasks.multilabel import Multilabel
from inl_scale.tasks.regression import Regression
from inl_scale.tasks.task import StoredLabels, Task

TASKS: dict[str, type[Task]] = {
    "multiclass": Multiclass,
    "binary": Binary,
    "multilabel": Multilabel,
    "regression": Regression,
}


def task_storing(values: np.ndarray) -> type[Task]:
    return next(task for task in TASKS.values() if task.stores(values))


def has_label(values: np.ndarray) -> np.ndarray:
    return task_storing(values).known(values)


def fit_task(training: StoredLabels, settings: TaskSettings) -> Task:
    task = TASKS[settings.task] if settings.task else task_storing(training.values)
    if task is Multiclass and len(np.unique(training.values)) == 2:
        task = Binary
    return task.fit(training, settings)


def _restored(record: Any) -> Task:
    return record if isinstance(record, Task) else TASKS[record["kind"]].model_validate(record)


SavedTask = Annotated[SerializeAsAny[Task], BeforeValidator(_restored)]
