"""Kafka, files and HTTP, read into batches of undecoded records."""
