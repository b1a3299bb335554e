"""A local GCS server with the permissions of Ray's service account."""

import contextlib
import socket
from http import HTTPStatus
from unittest import mock

from gcp_storage_emulator import server
from gcp_storage_emulator.handlers import buckets


def deny_request(request, response, storage):
    response.status = HTTPStatus.FORBIDDEN
    response.json({"error": {"code": 403, "message": "roles/storage.objectAdmin has no storage.buckets permission"}})


@contextlib.contextmanager
def serve_gcs_bucket(host, bucket):
    """Yield a function from a path to its URI. The URI is anonymous, so that no credentials are looked up."""
    with socket.create_server((host, 0)) as probe:
        port = probe.getsockname()[1]
    with contextlib.ExitStack() as stack:
        for _, handlers in server.HANDLERS:
            denied = {method: deny_request for method, item in handlers.items() if item.__module__ == buckets.__name__}
            stack.enter_context(mock.patch.dict(handlers, denied))
        stack.enter_context(server.create_server(host, port, in_memory=True, default_bucket=bucket))
        yield lambda path: f"gs://anonymous@{path}?endpoint_override={host}:{port}&scheme=http&retry_limit_seconds=10"
