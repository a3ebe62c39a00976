"""lockstep.v1 over gRPC.

Its messages are made at run time from a description, so no generated code ties the package to one
version of protobuf.
"""

import functools
import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from lockstep._generator_lock import released
from lockstep._local_token import find_local_token

# The codes after which a call is worth making again.
TRANSIENT = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED")
# How many seconds a call waits for a coordinator that has gone.
RECONNECT_TIMEOUT = 60

T = TypeVar("T")


class Error(Exception):
    """A refusal or a failure. `code` is the name of a gRPC status, such as INVALID_ARGUMENT."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code

    def __reduce__(self) -> tuple[Any, ...]:
        return Error, (self.code, str(self))


def through_restart(call: Callable[[], T]) -> T:
    """For a call that changes nothing."""
    deadline = time.monotonic() + RECONNECT_TIMEOUT
    while True:
        try:
            return call()
        except Error as error:
            if error.code not in TRANSIENT or time.monotonic() > deadline:
                raise
            time.sleep(0.2)


# Two pools would have two classes for each message.
_LOCK = threading.Lock()


@functools.cache
def _load() -> tuple[Any, dict[str, Any]]:
    pool = descriptor_pool.DescriptorPool()
    described = (resources.files("lockstep") / "api.binpb").read_bytes()
    files = descriptor_pb2.FileDescriptorSet.FromString(described).file
    for file in files:
        pool.Add(file)
    return pool, message_factory.GetMessageClassesForFiles([file.name for file in files], pool)


def _api() -> tuple[Any, dict[str, Any]]:
    """The pool, and the class of each message by its full name."""
    with _LOCK:
        return _load()


def message(name: str, /, **fields: Any) -> Any:
    return _api()[1][f"lockstep.v1.{name}"](**fields)


def method(channel: Any, name: str) -> Any:
    """`name` is such as JobService.GetJob."""
    pool, classes = _api()
    described = pool.FindMethodByName(f"lockstep.v1.{name}")
    sides = (described.client_streaming, described.server_streaming)
    bind = getattr(channel, "_".join("stream" if streams else "unary" for streams in sides))
    return bind(
        f"/lockstep.v1.{name.replace('.', '/')}",
        request_serializer=lambda request: request.SerializeToString(),
        response_deserializer=classes[described.output_type.full_name].FromString,
    )


def _read_credentials(given: str) -> tuple[str, str]:
    name = "LOCKSTEP_CREDENTIALS" if "{" in given else given
    try:
        found = json.loads(given if "{" in given else Path(given).read_text("utf-8-sig"))
        return found["token"], found["authority"]
    except OSError as error:
        raise Error("INVALID_ARGUMENT", f"cannot read the credentials: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        cause = "is not one of the .json files that `lockstep credentials` writes"
        raise Error("INVALID_ARGUMENT", f"{name}: {cause}") from None


class Connection:
    def __init__(
        self, address: str, credentials: str | None, token: str | None, private: bool = False
    ) -> None:
        """A `private` coordinator is that of `lockstep train`, which has no credentials."""
        self.address = address
        self._authority = ""
        options: list[tuple[str, Any]] = [
            ("grpc.enable_http_proxy", 0),
            ("grpc.keepalive_time_ms", 20_000),
            ("grpc.keepalive_timeout_ms", 30_000),
            ("grpc.http2.max_pings_without_data", 0),
            ("grpc.max_reconnect_backoff_ms", 1000),
        ]
        if not private and (given := credentials or os.environ.get("LOCKSTEP_CREDENTIALS")):
            own, authority = _read_credentials(given)
            token = token or own
            self._authority = authority
            options.append(("grpc.ssl_target_name_override", "lockstep"))
            trust = grpc.ssl_channel_credentials(authority.encode())
            self.channel = grpc.secure_channel(address, trust, options)
        else:
            token = token or os.environ.get("LOCKSTEP_TOKEN")
            self.channel = grpc.insecure_channel(address, options)
        self._token = (token or "").strip()

    def close(self) -> None:
        self.channel.close()

    def token(self) -> str:
        # The coordinator may start after this is made.
        self._token = self._token or find_local_token(self.address)
        return self._token

    def variables(self) -> dict[str, str]:
        """With which the command `lockstep` makes the same connection."""
        credentials = {"token": self.token(), "authority": self._authority}
        return {
            "LOCKSTEP_COORDINATOR": self.address,
            "LOCKSTEP_CREDENTIALS": json.dumps(credentials) if self._authority else "",
            "LOCKSTEP_TOKEN": self.token(),
        }

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            code, details = error.code().name, error.details()
            if code == "UNAVAILABLE":
                details = f"cannot reach the coordinator at {self.address}: {details}"
            raise Error(code, details) from None

    def start(self, name: str, request: Any, timeout: float) -> Any:
        metadata = [("authorization", f"Bearer {token}")] if (token := self.token()) else []
        with self.explained():
            return method(self.channel, name)(request, timeout=timeout, metadata=metadata)

    @released()
    def call(self, name: str, /, **fields: Any) -> Any:
        return self.start(name, message(name.split(".")[1] + "Request", **fields), timeout=60)
