"""The web server: metrics, probes, the page and HTTP input."""

from evald.service.web.server import WebServer

__all__ = ["WebServer"]
