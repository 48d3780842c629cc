"""A look at a topic that joins no group and moves no offset."""

from contextlib import closing

from evald.config.kafka import Kafka
from evald.kafka.cluster import Cluster
from evald.kafka.fetching import earliest_offsets, end_offsets, fetch
from evald.kafka.partition import Partition, partitions_of
from evald.kafka.problems import check
from evald.records import Records

_FETCH_BYTES = 2**20
_UNPACKED_BYTES = 16 * 2**20


def sample_topic(kafka: Kafka, topic: str, most: int, *, newest: bool = True) -> list[Records]:
    """Up to `most` records, from the ends of its partitions or else their starts.

    `arrivals` are the records' timestamps. Raises EvaldError if the topic cannot be read.
    """
    with closing(Cluster(kafka)) as cluster:
        [described] = cluster.describe([topic])
        check(described.error_code, topic)
        partitions = partitions_of(described)
        starts, ends = earliest_offsets(cluster, partitions), end_offsets(cluster, partitions)

        sample: list[Records] = []
        # The smallest go first, and what they cannot use is shared among the rest.
        partitions.sort(key=lambda p: ends[p] - starts[p])
        for place, partition in enumerate(partitions):
            share = (most - sum(map(len, sample))) // (len(partitions) - place)
            sample += _read(cluster, partition, starts[partition], ends[partition], share, newest)
        return sample


def _read(
    cluster: Cluster, partition: Partition, start: int, end: int, most: int, newest: bool
) -> list[Records]:
    """Markers, aborts and compaction leave holes, so it reaches back until it has enough."""
    reach = most
    while True:
        first = max(start, end - reach) if newest else start
        found = _read_from(cluster, partition, first, end, most)
        if first == start or 2 * sum(map(len, found)) >= most:
            return found
        reach *= 4


def _read_from(
    cluster: Cluster, partition: Partition, offset: int, end: int, most: int
) -> list[Records]:
    found = []
    partition.seek(offset)
    while most > 0 and partition.offset < end:
        offset = partition.offset
        fetch(cluster, [partition], _FETCH_BYTES)
        if records := partition.take(most, _UNPACKED_BYTES):
            found.append(records[:most])
            most -= len(records)
        if partition.offset == offset:  # at an open transaction, or at damage
            break
    return found
