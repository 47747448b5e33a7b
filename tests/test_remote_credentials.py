"""Logins that end under a mount, on MinIO and on an emulator of Google Cloud Storage."""

import errno
import io
import json
import os
import re
import secrets
import subprocess
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, urlsplit

import numpy as np
import pytest
import zarr
from buckets import new_bucket

VALUES = np.arange(1, 65, dtype="u1")


def call(endpoint, method, path, body=None, headers=()):
    with closing(HTTPConnection(urlsplit(endpoint).netloc)) as connection:
        connection.request(method, path, body, dict(headers))
        reply = connection.getresponse()
        return reply.status, reply.getheaders(), reply.read()


@contextmanager
def gate(upstream, intercept):
    """A proxy that lets `intercept` answer first. Like Google's, it rewrites Accept-Encoding."""

    class Handler(BaseHTTPRequestHandler):
        def serve(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            del self.headers["Accept-Encoding"]
            self.headers["Accept-Encoding"] = "identity,other"
            status, headers, body = intercept(self, body) or call(
                upstream, self.command, self.path, body, self.headers.items()
            )
            self.send_response_only(status)
            for name, value in headers:
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Account:
    """A store in a private bucket, for which only the newest login is `valid`."""

    def __init__(self, file):
        self.file, self.valid, self.refusals, self.endpoint = file, None, 0, None


class MinioAccount(Account):
    def __init__(self, file, bucket, source):
        super().__init__(file)
        self.bucket, self.upstream, self.url = bucket, bucket.endpoint, bucket.url("s")
        self.env = dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "")
        self.env |= {"AWS_SHARED_CREDENTIALS_FILE": file.name, "AWS_CONFIG_FILE": os.devnull}
        bucket.upload(source, "s")
        # A child process closes the files that a test has open, and so would save them.
        self._logins = [self._assume_role() for _ in range(3)]

    def _assume_role(self):
        root = f"{os.environ['AWS_ACCESS_KEY_ID']}:{os.environ['AWS_SECRET_ACCESS_KEY']}"
        command = ["curl", "-sf", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:sts"]
        command += ["--user", root, "-d", "Action=AssumeRole&Version=2011-06-15", self.upstream]
        return dict(re.findall(r"<(\w+)>([^<]+)<", subprocess.check_output(command, text=True)))

    def log_in(self):
        keys = self._logins.pop()
        self.valid = keys["SessionToken"]
        self.file.write_text(
            f"[default]\naws_access_key_id = {keys['AccessKeyId']}\n"
            f"aws_secret_access_key = {keys['SecretAccessKey']}\naws_session_token = {self.valid}\n"
        )

    def intercept(self, request, _):
        if request.headers["X-Amz-Security-Token"] == self.valid:
            return None
        self.refusals += 1
        return 400, [], b"<Error><Code>ExpiredToken</Code><Message>hush</Message></Error>"

    def download(self, directory):
        return self.bucket.download("s", directory)


class GoogleAccount(Account):
    def __init__(self, file, upstream, source):
        super().__init__(file)
        self.upstream, self.name = upstream, f"test-{secrets.token_hex(6)}"
        self.url, self.env = f"gs://{self.name}/s", {"GOOGLE_APPLICATION_CREDENTIALS": file.name}
        self._ask("POST", "/storage/v1/b", json.dumps({"name": self.name}))
        for each in filter(os.path.isfile, source.rglob("*")):
            query = f"uploadType=media&name=s/{each.relative_to(source)}"
            self._ask("POST", f"/upload/storage/v1/b/{self.name}/o?{query}", each.read_bytes())

    def _ask(self, *request):
        status, _, body = call(self.upstream, *request)
        assert status == 200, body
        return body

    def log_in(self):
        self.valid = f"hush-{secrets.token_hex(6)}"
        login = {"refresh_token": self.valid, "token_uri": f"{self.endpoint}/token"}
        self.file.write_text(json.dumps({"type": "authorized_user", **login}))

    def intercept(self, request, body):
        if request.path == "/token" and parse_qs(body.decode())["refresh_token"] == [self.valid]:
            token = json.dumps({"access_token": self.valid, "expires_in": 3600})
            return 200, [("Content-Type", "application/json")], token.encode()
        if request.headers["Authorization"] == f"Bearer {self.valid}":
            request.headers.replace_header("Host", urlsplit(self.upstream).netloc)
            return None
        self.refusals += 1
        return 401, [], b"hush"

    def download(self, directory):
        for item in json.loads(self._ask("GET", f"/storage/v1/b/{self.name}/o"))["items"]:
            file = directory / item["name"]
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(self._ask("GET", f"/{self.name}/{quote(item['name'])}"))
        return directory / "s"


@contextmanager
def new_account(scheme, home, tmp_path_factory):
    zarr.create_group(home / "before").create_array("a", data=VALUES, chunks=(16,))
    if scheme == "s3":
        with new_bucket(tmp_path_factory) as bucket:
            yield MinioAccount(home / "login", bucket, home / "before")
    elif emulator := os.environ.get("ZARRFS_TEST_GCS_ENDPOINT"):
        yield GoogleAccount(home / "login", emulator, home / "before")
    else:
        pytest.skip("needs ZARRFS_TEST_GCS_ENDPOINT")


@pytest.fixture(params=["s3", "gs"])
def account(request, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The login has a relative path, and a mount leaves for /.
    with (
        new_account(request.param, tmp_path, tmp_path_factory) as account,
        gate(account.upstream, account.intercept) as account.endpoint,
    ):
        account.log_in()
        yield account


def test_a_private_bucket_is_read_and_written(account, mount, cli, tmp_path):
    flags = ["--endpoint", account.endpoint]
    read = ["cat", account.url, "a", *flags]
    assert cli(*read, env=account.env, text=False).stdout == VALUES.tobytes()
    assert cli(*read, "--anonymous", env=account.env, check=False).returncode != 0

    npy = io.BytesIO()  # np.save closes a file without letting the gate's threads run.
    np.save(npy, VALUES[::-1])
    with mount(account.url, "--rw", "--allow-delete", *flags, env=account.env) as mounted:
        for name in ("a", "new é+", "gone"):
            (mounted.path / f"{name}.npy").write_bytes(npy.getvalue())
        (mounted.path / "gone.npy").unlink()
    group = zarr.open_group(account.download(tmp_path / "after"), mode="r")
    assert {name: a[...].tolist() for name, a in group.arrays()} == dict.fromkeys(
        ["a", "new é+"], VALUES[::-1].tolist()
    )


def test_a_private_bucket_is_copied_from_and_to(account, cli, tmp_path):
    flags, here = ["--endpoint", account.endpoint], tmp_path / "here.zarr"
    cli("copy", account.url, here, "--chunks", "24", *flags, env=account.env)
    np.testing.assert_array_equal(zarr.open_array(here / "a", mode="r")[...], VALUES)

    cli("copy", here, account.url, "a@8:", "--overwrite", "--format", "2", *flags, env=account.env)
    stored = zarr.open_array(account.download(tmp_path / "after"), mode="r")
    assert (stored.metadata.zarr_format, stored.chunks) == (2, (24,))
    np.testing.assert_array_equal(stored[...], VALUES[8:])


@pytest.mark.parametrize("saved_by", ["fsync", "unmount"])
def test_unsaved_data_outlives_a_login(account, mount, tmp_path, saved_by):
    mounted = mount(account.url, "--rw", "--endpoint", account.endpoint, env=account.env)
    file = os.open(mounted.path / "a.raw", os.O_RDWR)
    os.pwrite(file, b"X", 3)
    account.log_in()
    os.fsync(file)
    assert account.refusals > 0

    os.pwrite(file, b"Y" * 20, 30)
    ended, account.valid = account.valid, "ended"
    with pytest.raises(OSError) as caught:
        (os.fsync if saved_by == "fsync" else os.close)(file)
    assert caught.value.errno == errno.EIO
    told = json.dumps(mounted.status()) + mounted.log.read_text()
    assert "no valid credentials" in told and "hush" not in told and ended not in told

    account.log_in()
    if saved_by == "fsync":
        os.fsync(file)
        os.close(file)
    mounted.unmount()
    want = VALUES.copy()
    want[3], want[30:50] = ord("X"), ord("Y")
    stored = zarr.open_array(account.download(tmp_path / "after") / "a", mode="r")
    np.testing.assert_array_equal(stored[...], want)
