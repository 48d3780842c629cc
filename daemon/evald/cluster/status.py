"""Declares the cluster's metrics, and derives those of the tasks from the nodes' heartbeats.

Every node reads the same heartbeats, so every node reports on all of a monitor's tasks.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from evald.cluster.runtime.heartbeats import TaskOwner, TaskStatus
from evald.cluster.runtime.topology import Task
from evald.model.snapshot import Metric, Sample
from evald.model.source import CONSUMER_LAG, SOURCE_UP

TASK_UP = Metric(
    "evald_task_up",
    "1 if some node of the cluster is working on this task.",
    ("task",),
    unit="flag",
)
TASK_OWNER = Metric(
    "evald_task_owner",
    "1 for the node to which this task is assigned.",
    ("task", "node"),
    unit="flag",
)
TASK_RESTORED = Metric(
    "evald_task_restored_ratio",
    "While a task is being restored from Kafka, the share of its state that has been read.",
    ("task",),
    unit="ratio",
)
CLOCK_SKEW = Metric(
    "evald_clock_skew_seconds",
    "How far this node's clock is ahead of the broker's, or behind it if negative. It has no "
    "`monitor` label.",
    unit="seconds",
)
CONFIG_SUPERSEDED = Metric(
    "evald_config_superseded",
    "1 if the cluster has a newer config of this monitor than this node has.",
    unit="flag",
)


def task_report(
    tasks: Sequence[Task], owners: Mapping[Task, TaskOwner], is_cut_off: bool
) -> tuple[list[Sample], list[str]]:
    """Returns the samples of one monitor's tasks and input, and the problems of those tasks.

    `is_cut_off` says that this node cannot read the monitor's state from Kafka.
    """
    samples = []
    problems = []
    statuses = []
    for task in tasks:
        owner = owners.get(task)
        status = owner.status if owner else TaskStatus(task, problem="it has no owner")
        statuses.append(status)
        samples.append(TASK_UP.sample(status.is_up, task.name))
        if owner:
            samples.append(TASK_OWNER.sample(1, task.name, owner.address))
        samples += TASK_RESTORED.if_defined(status.restored_ratio, task.name)
        if not _is_healthy(status):
            problems.append(f"{task}: {status.problem or 'it is being restored'}")
    return samples + _input_samples(statuses, is_cut_off), problems


def _input_samples(statuses: Sequence[TaskStatus], is_cut_off: bool) -> list[Sample]:
    """Combines what each task says about its share of the input.

    A task's `input_health` has one `SOURCE_UP` sample, and a `CONSUMER_LAG` sample for each topic.
    The lags are added up. The source is up unless a task says otherwise, or this node is cut off.
    """
    lag_by_labels = Counter[tuple[str, ...]]()
    are_sources_up = not is_cut_off
    for status in statuses:
        for metric, labels, value in status.input_health:
            if metric == CONSUMER_LAG:
                lag_by_labels[labels] += int(value)
            elif not value:  # This is the task's SOURCE_UP.
                are_sources_up = False
    samples = [SOURCE_UP.sample(are_sources_up)]
    # The lag of only some of the tasks would look like an improvement, so it is withheld.
    if all(_is_healthy(status) for status in statuses if status.task.reads_input):
        samples += [CONSUMER_LAG.sample(lag, *labels) for labels, lag in lag_by_labels.items()]
    return samples


def _is_healthy(status: TaskStatus) -> bool:
    return status.is_up and not status.problem
