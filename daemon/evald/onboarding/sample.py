"""A bounded look at a file or a topic. It commits no offset."""

from dataclasses import dataclass
from pathlib import Path

from evald.config.kafka import Kafka
from evald.sources.files.chunk import Chunk, TableHints
from evald.sources.files.reader import read_file

FILE_RECORDS = 50_000
TOPIC_RECORDS = 10_000


@dataclass(frozen=True)
class Sample:
    origin: str
    is_topic: bool
    chunks: list[Chunk]
    is_whole: bool

    @property
    def size(self) -> int:
        return sum(len(chunk.records) + len(chunk.broken) for chunk in self.chunks)

    def __str__(self) -> str:
        part = "all" if self.is_whole else "the newest" if self.is_topic else "the first"
        return f"{part} {self.size:,} records of {'topic ' * self.is_topic}{self.origin}"


def sample_of_file(path: Path, hints: TableHints) -> Sample:
    chunks, size = [], 0
    for chunk in read_file(path, hints):
        if size >= FILE_RECORDS:
            return Sample(str(path), False, chunks, is_whole=False)
        chunks.append(chunk)
        size += len(chunk.records) + len(chunk.broken)
    return Sample(str(path), False, chunks, is_whole=True)


def sample_of_topic(kafka: Kafka, topic: str) -> Sample:
    from evald.sources.kafka.sample import sample_topic  # files need no Kafka client

    chunks = [Chunk(records) for records in sample_topic(kafka, topic, TOPIC_RECORDS)]
    return Sample(topic, True, chunks, is_whole=False)
