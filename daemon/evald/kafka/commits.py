"""Copying offsets to a consumer group. Only lag dashboards read them: evald never does."""

from collections.abc import Mapping

from kafka import errors
from kafka.protocol.consumer import OffsetCommitRequest
from kafka.protocol.metadata import FindCoordinatorRequest

from evald.kafka.cluster import Cluster, server_of
from evald.kafka.problems import UnreadableError

Offsets = Mapping[str, Mapping[int, int]]  # by topic and partition


def commit(cluster: Cluster, group: str, offsets: Offsets) -> None:
    """It is no member of the group, so Kafka refuses if the group has any: none is disturbed."""
    coordinator = cluster.ask_any(lambda: FindCoordinatorRequest(key=group, max_version=3))
    _check(coordinator.error_code)

    topic_type = OffsetCommitRequest.OffsetCommitRequestTopic
    topics = [
        topic_type(
            name=topic,
            partitions=[
                topic_type.OffsetCommitRequestPartition(partition_index=i, committed_offset=offset)
                for i, offset in by_partition.items()
            ],
        )
        for topic, by_partition in offsets.items()
    ]
    request = OffsetCommitRequest(group_id=group, topics=topics, max_version=8)
    [answer] = cluster.ask({server_of(coordinator): request}).values()
    for topic in answer.topics:
        for partition in topic.partitions:
            _check(partition.error_code)


def _check(error_code: int) -> None:
    if error_code:
        raise UnreadableError(f"Kafka answers {errors.for_code(error_code).__name__}")
