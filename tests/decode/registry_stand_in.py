"""A schema registry on loopback that answers as Confluent's REST API is documented to."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO
from urllib.parse import unquote, urlsplit

from fastavro import schemaless_writer


def framed(schema_id, body):
    return b"\0" + schema_id.to_bytes(4) + body


def avro(schema, value):
    stream = BytesIO()
    schemaless_writer(stream, schema, value)
    return stream.getvalue()


class StandIn(HTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls is not None:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.entries = {}
        self.requests = []
        self.credentials = None  # "user:password"
        self.failure = None  # a status and a body for every request

    def register(self, schema_id, schema, subject=None, **entry):
        entry["schema"] = json.dumps(schema)
        self.entries[f"/schemas/ids/{schema_id}"] = entry
        if subject is not None:
            self.entries[f"/subjects/{subject}/versions/1"] = entry | {"id": schema_id}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append(path)
        status, body = self.server.failure or self._answer(path)
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def _answer(self, path):
        if credentials := self.server.credentials:
            expected = "Basic " + base64.b64encode(credentials.encode()).decode()
            if self.headers["Authorization"] != expected:
                return 401, {"error_code": 401, "message": "Unauthorized"}
        if path in self.server.entries:
            return 200, self.server.entries[path]
        return 404, {"error_code": 40403, "message": "Schema not found"}

    def log_message(self, *_):
        pass
