"""Kafka, read through kafka-python's connections, requests and record batches.

Its consumer class is not used. That class retries out of sight, so a dead broker, a wrong password,
an open transaction and an idle topic all look alike. A broker's own answer tells them apart.
"""
