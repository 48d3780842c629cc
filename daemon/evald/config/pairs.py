"""Where the joined pairs are sent."""

from evald.config.base import Section
from evald.config.source import Topic


class PairOutput(Section):
    topic: Topic
    """The Kafka topic that gets every pair and every take-back. It must exist."""
