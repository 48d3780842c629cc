"""How to reach the Kafka cluster."""

from typing import Annotated

from pydantic import BeforeValidator

from evald.config.base import Section, as_list


class Kafka(Section):
    bootstrap_servers: Annotated[
        list[str], BeforeValidator(as_list, json_schema_input_type=str | list[str])
    ]
