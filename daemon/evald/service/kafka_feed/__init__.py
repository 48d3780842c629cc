"""The feed from Kafka. A child process reads, aligns and decodes while the engine counts."""

from evald.service.kafka_feed.parent import KafkaFeed

__all__ = ["KafkaFeed"]
