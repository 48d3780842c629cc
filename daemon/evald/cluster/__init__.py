"""Shares the monitors among several processes, called nodes, which speak only to Kafka.

    topics -> routers --by id--> joins --changes--> summarizer -> a read replica on every node

`runtime/` assigns tasks to nodes, makes their checkpoints atomic, and restores their state. The
modules beside it say what evald's tasks do. Start with `node.py`, and then read `stages.py`.
docs/reference/cluster.md describes the behavior that operators see.
"""
