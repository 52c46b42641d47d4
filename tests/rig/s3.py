"""A real S3-compatible server, MinIO, on loopback."""

import os
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from urllib.parse import quote

import pytest
from pyarrow import fs

from tests.rig.command import ROOT

MINIO = shutil.which("minio", path=f"{ROOT / '.tools/s3/bin'}{os.pathsep}{os.environ['PATH']}")


@dataclass(frozen=True)
class S3:
    port: int
    user: str
    secret: str

    def uri(self, path, secret=None):
        """With a secret, the credentials are in the URI instead of the environment."""
        credentials = f"{self.user}:{quote(secret, safe='')}@" if secret else ""
        options = f"endpoint_override=127.0.0.1:{self.port}&scheme=http&region=us-east-1"
        return f"s3://{credentials}{path}?{options}"


def _is_ready(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


@contextmanager
def s3_server(folder, bucket):
    if MINIO is None:
        pytest.skip("minio is in neither .tools/s3/bin nor PATH")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = S3(listener.getsockname()[1], "tester", f"{secrets.token_hex(8)}/+{secrets.token_hex(8)}")
    settings = {
        "HOME": str(folder),
        "MINIO_ROOT_USER": server.user,
        "MINIO_ROOT_PASSWORD": server.secret,
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_BROWSER": "off",
    }
    command = [MINIO, "server", "--quiet", "--address", f"127.0.0.1:{server.port}", folder / "data"]
    with subprocess.Popen(command, env=settings) as process, pytest.MonkeyPatch.context() as patch:
        try:
            for name in [name for name in os.environ if name.startswith("AWS_")]:
                patch.delenv(name)
            patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            patch.setenv("AWS_CONFIG_FILE", os.devnull)
            patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
            patch.setenv("AWS_ACCESS_KEY_ID", server.user)
            patch.setenv("AWS_SECRET_ACCESS_KEY", server.secret)
            while not _is_ready(server.port):
                assert process.poll() is None, "minio did not start"
                time.sleep(0.05)
            fs.FileSystem.from_uri(server.uri(bucket) + "&allow_bucket_creation=true")[0].create_dir(bucket)
            yield server
        finally:
            process.kill()
