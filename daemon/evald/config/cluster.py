"""How several processes share the work."""

from typing import Annotated

from pydantic import Field

from evald import limits
from evald.config.base import Duration, Section
from evald.times import MINUTE, SECOND


class Clustering(Section):
    shards: int = Field(ge=1, le=limits.SHARDS)
    """Into how many joins each monitor is split. With 1, a monitor moves between nodes whole."""
    name: str = Field("evald", pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=100)
    """It begins the names of the cluster's topics, its group and its transactional ids."""
    session_timeout: Annotated[Duration, Field(ge=6 * SECOND, le=30 * MINUTE)] = Field(
        "30s", validate_default=True
    )
    """How long a node may be silent before its tasks go to the others."""
