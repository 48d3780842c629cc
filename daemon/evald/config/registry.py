"""How to reach the schema registry."""

from evald.config.base import Section


class SchemaRegistry(Section):
    url: str
