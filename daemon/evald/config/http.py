"""Who may write over HTTP, and TLS."""

from evald.config.base import Section


class Http(Section):
    pass
