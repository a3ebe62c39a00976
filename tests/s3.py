"""A real S3 server on loopback, a proxy that fails on demand, and an identity provider."""

import base64
import contextlib
import hashlib
import http.client
import json
import os
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.harness import fetch, program, wait_until

ACCESS_KEY, SECRET_KEY, REGION = "made-up-access-key", "made/up+secret=key", "eu-north-1"


class Quiet(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def answer(self, body, status=200):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)


class Server(ThreadingHTTPServer):
    """Passes every request to `handle`."""

    request_queue_size = 128

    def __init__(self, handle, tls=None):
        methods = {f"do_{it}": handle for it in ("GET", "HEAD", "PUT", "POST", "DELETE")}
        super().__init__(("127.0.0.1", 0), type("Handler", (Quiet,), methods))
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def handle_error(self, *_):
        """A client that hangs up is part of the tests."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class IdentityProvider(Server):
    """Issues the tokens that a pod would be given."""

    def __init__(self):
        self.key = rsa.generate_private_key(65537, 2048)
        public = jwt.algorithms.RSAAlgorithm.to_jwk(self.key.public_key(), as_dict=True)

        def handle(request):
            keys = {"keys": [public | {"kid": "1", "alg": "RS256"}]}
            about = {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
            request.answer(json.dumps(keys if request.path == "/keys" else about).encode())

        super().__init__(handle)
        name = base64.urlsafe_b64encode(hashlib.sha1(b"lockstep").digest()).decode().rstrip("=")
        self.role = f"arn:minio:iam:{REGION}::role/{name}"

    def token(self, audience="lockstep"):
        claims = {"iss": self.url, "sub": "pod", "aud": audience, "exp": int(time.time()) + 3600}
        return jwt.encode(claims, self.key, "RS256", {"kid": "1"})


class Minio:
    """It checks each request's signature, region and payload."""

    def __init__(self, folder, provider):
        self.folder, self.provider = folder, provider
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"
        self.start()

    def start(self):
        settings = {
            "ROOT_USER": ACCESS_KEY,
            "ROOT_PASSWORD": SECRET_KEY,
            "SITE_REGION": REGION,
            "BROWSER": "off",
            "UPDATE": "off",
            "IDENTITY_OPENID_CONFIG_URL": f"{self.provider.url}/configuration",
            "IDENTITY_OPENID_CLIENT_ID": "lockstep",
            "IDENTITY_OPENID_ROLE_POLICY": "readwrite",
        }
        self.process = subprocess.Popen(
            [
                program("minio"),
                "server",
                "--quiet",
                "--address",
                self.address,
                self.folder / "data",
            ],
            env={"HOME": str(self.folder)} | {f"MINIO_{k}": v for k, v in settings.items()},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

        def is_ready():
            assert self.process.poll() is None
            with contextlib.suppress(OSError):
                return fetch(f"{self.address}/minio/health/cluster") == ""

        wait_until(is_ready)

    def kill(self):
        self.process.kill()
        self.process.wait(timeout=60)


class Proxy(Server):
    """`fault(method, path)` says what befalls a request:

    error: 503, with nothing passed on.    drop: the connection closes, with nothing passed on.
    cut: half of the answer comes.         lost: it is passed on, but no answer comes.
    garble: a byte of its body changes.    stall: it is passed on, even unwanted, after `release`.
    """

    def __init__(self, minio, tls=None):
        self.minio = minio
        self.fault = lambda *_: None
        # The method and path of each request that the store has accepted.
        self.passed = []
        self.faults = []
        self.released = threading.Event()
        super().__init__(lambda request: self.forward(request), tls)

    def forward(self, request):
        size = int(request.headers.get("Content-Length", 0))
        body = request.rfile.read(size)
        fault = self.fault(request.command, request.path)
        self.faults += [fault] * bool(fault)
        request.close_connection = True
        if fault == "error":
            return request.answer(b"<Error><Code>SlowDown</Code></Error>", 503)
        if fault == "drop" or len(body) < size:
            return None
        if fault == "stall":
            self.released.wait(120)
        if fault == "garble" and body and request.command == "PUT":
            body = body[:-1] + bytes([body[-1] ^ 1])
        with contextlib.closing(http.client.HTTPConnection(self.minio.address, timeout=60)) as link:
            link.request(request.command, request.path, body, dict(request.headers))
            answer = link.getresponse()
            content = answer.read()
        if answer.status < 300:
            self.passed.append((request.command, request.path))
        if fault == "lost":
            return None
        request.send_response_only(answer.status)
        for name, value in answer.getheaders():
            if name.lower() not in ("transfer-encoding", "connection"):
                request.send_header(name, value)
        request.send_header("Connection", "close")
        request.end_headers()
        return request.wfile.write(content[: len(content) // 2] if fault == "cut" else content)

    def stall(self):
        self.released.clear()
        self.fault = lambda *_: "stall"

    def release(self):
        self.fault = lambda *_: None
        self.released.set()

    def count(self, method, part):
        return sum(it == method and part in path for it, path in list(self.passed))


class Bucket:
    """Filled and read by rclone, which goes past the proxy."""

    def __init__(self, name, minio, proxy):
        self.name, self.minio, self.proxy = name, minio, proxy
        self.rclone("mkdir", f"s3:{name}")

    def rclone(self, *arguments):
        settings = {
            "TYPE": "s3",
            "PROVIDER": "Minio",
            "ENDPOINT": f"http://{self.minio.address}",
            "ACCESS_KEY_ID": ACCESS_KEY,
            "SECRET_ACCESS_KEY": SECRET_KEY,
            "REGION": REGION,
        }
        variables = {f"RCLONE_CONFIG_S3_{name}": it for name, it in settings.items()}
        command = [program("rclone"), "--config", os.devnull, *map(str, arguments)]
        done = subprocess.run(command, env=variables, capture_output=True, timeout=120)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    def __truediv__(self, key):
        return f"s3://{self.name}/{key}"

    def put(self, path, key=None):
        """A file or a folder. Returns its URL."""
        key = key or Path(path).name
        self.rclone("copyto", "--ignore-times", "--transfers=16", path, f"s3:{self.name}/{key}")
        return self / key

    def get(self, key, path):
        self.rclone("copyto", "--ignore-times", f"s3:{self.name}/{key}", path)
        return Path(path)

    def names(self, prefix=""):
        listed = self.rclone("lsf", "-R", "--files-only", f"s3:{self.name}/{prefix}")
        return sorted(listed.decode().splitlines())
