"""What a cluster needs of Kafka: topics, a group, transactions, and logs to read."""
