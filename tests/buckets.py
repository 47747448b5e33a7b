"""Buckets on a real MinIO: the one that ZARRFS_TEST_S3_ENDPOINT names, or else one of our own."""

import os
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from urllib.parse import quote

import pytest
import tensorstore as ts


def curl(*args):
    return subprocess.run(["curl", "-sf", "--noproxy", "*", *args], check=False).returncode == 0


class Bucket:
    """A new bucket, filled and read by other clients than zarrfs."""

    def __init__(self, endpoint):
        self.endpoint, self.name = endpoint, f"test-{secrets.token_hex(6)}"
        self.flags = ["--endpoint", endpoint]
        account = f"{os.environ['AWS_ACCESS_KEY_ID']}:{os.environ['AWS_SECRET_ACCESS_KEY']}"
        self._sign = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", account]
        self._sign += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        assert curl(*self._sign, "-X", "PUT", f"{endpoint}/{self.name}")

    def url(self, path):
        return f"s3://{self.name}/{path}"

    def kvstore(self, path):
        return {
            "driver": "s3",
            "bucket": self.name,
            "path": f"{path}/",
            "endpoint": self.endpoint,
            "aws_region": "us-east-1",
        }

    def read(self, path):
        return ts.open({"driver": "zarr3", "kvstore": self.kvstore(path)}).result().read().result()

    def keys(self, path):
        return sorted(
            k.decode() for k in ts.KvStore.open(self.kvstore(path)).result().list().result()
        )

    def upload(self, directory, path):
        files = [file for file in directory.rglob("*") if file.is_file()]
        self._transfer("-T", directory, path, [file.relative_to(directory) for file in files])

    def download(self, path, directory):
        self._transfer("-o", directory, path, self.keys(path))
        return directory

    def _transfer(self, option, directory, path, keys):
        urls = [f"{self.endpoint}/{self.name}/{path}/{quote(str(key))}" for key in keys]
        words = [
            w for key, url in zip(keys, urls, strict=True) for w in (option, directory / key, url)
        ]
        assert curl(*self._sign, "--create-dirs", "--fail-early", *words)


@contextmanager
def own_minio(home):
    if not shutil.which("minio"):
        pytest.skip("needs minio, or ZARRFS_TEST_S3_ENDPOINT")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    user, password = f"user{secrets.token_hex(4)}", secrets.token_hex(12)
    settings = {"ROOT_USER": user, "ROOT_PASSWORD": password, "BROWSER": "off", "UPDATE": "off"}
    env = os.environ | {f"MINIO_{name}": value for name, value in settings.items()}
    command = ["minio", "server", "--quiet", "--address", address]
    command += ["--certs-dir", home / "certs", home / "data"]
    with subprocess.Popen(command, env=env) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ACCESS_KEY_ID", user)
        patch.setenv("AWS_SECRET_ACCESS_KEY", password)
        patch.delenv("AWS_SESSION_TOKEN", raising=False)
        try:
            give_up = time.monotonic() + 60
            while not curl(f"http://{address}/minio/health/cluster"):
                assert server.poll() is None and time.monotonic() < give_up, "MinIO did not start"
                time.sleep(0.1)
            yield f"http://{address}"
        finally:
            server.kill()


@contextmanager
def new_bucket(tmp_path_factory):
    if endpoint := os.environ.get("ZARRFS_TEST_S3_ENDPOINT"):
        yield Bucket(endpoint)
    else:
        with own_minio(tmp_path_factory.mktemp("minio")) as endpoint:
            yield Bucket(endpoint)
