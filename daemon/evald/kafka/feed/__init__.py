"""The feed from Kafka. A child process reads, aligns and decodes while the engine counts."""

from evald.kafka.feed.parent import KafkaFeed

__all__ = ["KafkaFeed"]
