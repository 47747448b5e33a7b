"""How many requests a remote store costs, counted through real mounts."""

import errno
import json
import os
import shutil
import subprocess
import threading
import time
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import netCDF4
import numpy as np
import pytest
import zarr

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

VARIABLES = [f"v{i:03}" for i in range(273)]
VALUES = np.arange(1, 7, dtype="<i2")
DOCUMENTS = {2: [".zarray", ".zattrs"], 3: ["zarr.json"]}
everywhere = pytest.mark.parametrize("scheme", ["http", "s3"])
both_formats = pytest.mark.parametrize("zarr_format", [2, 3])


class Handler(BaseHTTPRequestHandler):
    """A web server that is also the bucket named "data", as far as a reader can tell."""

    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def log_message(self, *_):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        key, query = unquote(url.path).removeprefix("/data").lstrip("/"), parse_qs(url.query)
        path = self.server.root / key
        if "list-type" in query:
            prefix = query.get("prefix", [""])[0]
            self.server.requests.append(prefix)
            self.reply(200, self.listing(prefix).encode())
            return
        self.server.requests.append(key)
        if not path.is_file():
            self.reply(404, b"<Error><Code>NoSuchKey</Code></Error>")
            return
        body, headers = path.read_bytes(), {"ETag": f'"{path.stat().st_mtime_ns}"'}
        if not (asked := self.headers["Range"]):
            self.reply(200, body, headers)
            return
        first, last = (int(n) for n in asked.removeprefix("bytes=").split("-"))
        headers["Content-Range"] = f"bytes {first}-{last}/{len(body)}"
        self.reply(206, body[first : last + 1], headers)

    def listing(self, prefix):
        items = [
            f"<CommonPrefixes><Prefix>{prefix}{path.name}/</Prefix></CommonPrefixes>"
            if path.is_dir()
            else f"<Contents><Key>{prefix}{path.name}</Key></Contents>"
            for path in (self.server.root / prefix).glob("*")
        ]
        return (
            f"<ListBucketResult><IsTruncated>false</IsTruncated>{''.join(items)}</ListBucketResult>"
        )

    def reply(self, status, body, headers=None):
        self.server.sizes.append(len(body))
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root, self.requests, self.sizes = root, [], []

    def location(self, scheme, name):
        url = f"http://127.0.0.1:{self.server_port}"
        if scheme == "http":
            return [f"{url}/data/{name}"]
        return [f"s3://data/{name}", "--endpoint", url, "--anonymous"]

    @contextmanager
    def counting(self):
        asked, start = Counter[str](), len(self.requests)
        yield asked
        asked.update(self.requests[start:])


def write_variables(path, zarr_format):
    group = zarr.create_group(path, zarr_format=zarr_format)
    names = (
        {"dimension_names": ["x"]}
        if zarr_format == 3
        else {"attributes": {"_ARRAY_DIMENSIONS": ["x"]}}
    )
    group.create_array(VARIABLES[0], data=VALUES, **names)
    for name in VARIABLES[1:]:
        shutil.copytree(path / VARIABLES[0], path / name)
    zarr.consolidate_metadata(path)


def write_plate(path):
    """Like many published plates, it has no consolidated metadata, and rows have none at all."""

    def group(at, attributes):
        at.mkdir(parents=True)
        (at / ".zgroup").write_text('{"zarr_format": 2}')
        (at / ".zattrs").write_text(json.dumps(attributes))

    wells = [f"{row}/{column}" for row in "ABCD" for column in range(1, 7)]
    group(path, {"plate": {"wells": [{"path": well} for well in wells]}})
    level = path.with_name("level")
    zarr.create_array(level, data=VALUES, zarr_format=2)
    for well in wells:
        group(path / well, {"well": {"images": [{"path": "0"}]}})
        group(path / well / "0", {"multiscales": [{"datasets": [{"path": "0"}, {"path": "1"}]}]})
        for name in "01":
            shutil.copytree(level, path / well / "0" / name)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    for zarr_format in (2, 3):
        write_variables(root / f"v{zarr_format}", zarr_format)
    write_plate(root / "plate")
    with Server(root) as server:
        thread = threading.Thread(target=server.serve_forever)
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def long_listing(path, *flags):
    done = subprocess.run(["ls", "-l", *flags, path], capture_output=True, text=True, check=True)
    assert done.stderr == ""
    return done.stdout


def open_netcdf(mounted):
    with netCDF4.Dataset(mounted.path / "group.nc") as dataset:
        assert list(dataset.variables) == VARIABLES


def assert_each_variable_once(asked, name, zarr_format):
    """The rest is the group's own metadata, and the search for others named like its files."""
    own = Counter(
        f"{name}/{v}/{document}" for v in VARIABLES for document in DOCUMENTS[zarr_format]
    )
    rest = asked - own
    assert own <= asked
    assert [key for key in rest if key.startswith(f"{name}/v")] == []
    assert rest.total() <= 30, rest


@everywhere
@both_formats
def test_consolidated_lists_and_opens_in_a_few_requests(server, mount, scheme, zarr_format):
    with server.counting() as asked:
        mounted = mount(*server.location(scheme, f"v{zarr_format}"), "--consolidated")
        assert "v272.npy" in long_listing(mounted.path, "-R")
        open_netcdf(mounted)
    assert asked.total() <= 10, asked
    with server.counting() as asked, netCDF4.Dataset(mounted.path / "group.nc") as dataset:
        np.testing.assert_array_equal(dataset["v100"][:], VALUES)
    assert [key for key in asked if key.startswith(f"v{zarr_format}/v")] == [
        f"v{zarr_format}/v100/{'c/' * (zarr_format == 3)}0"
    ]


@everywhere
@both_formats
def test_a_long_listing_asks_for_each_node_once(server, mount, scheme, zarr_format):
    mounted = mount(*server.location(scheme, f"v{zarr_format}"))
    with server.counting() as asked:
        assert "group.nc" in long_listing(mounted.path)
    assert_each_variable_once(asked, f"v{zarr_format}", zarr_format)


@everywhere
@both_formats
def test_each_open_asks_for_each_node_once(server, mount, scheme, zarr_format):
    mounted = mount(*server.location(scheme, f"v{zarr_format}"))
    for _ in range(2):
        with server.counting() as asked:
            (mounted.path / "group.nc").open("rb").close()
        assert_each_variable_once(asked, f"v{zarr_format}", zarr_format)


@everywhere
@both_formats
def test_with_a_ttl_a_repeat_asks_for_nothing(server, mount, scheme, zarr_format):
    mounted = mount(*server.location(scheme, f"v{zarr_format}"), "--ttl", "forever")

    def look():
        long_listing(mounted.path)
        open_netcdf(mounted)
        assert json.loads((mounted.path / "v007.json").read_text())["shape"] == [6]
        assert not (mounted.path / "missing.npy").exists()

    look()
    time.sleep(1.1)  # The kernel forgets the names.
    with server.counting() as asked:
        look()
    assert asked == {}


@everywhere
def test_a_plate_costs_its_rows(server, mount, scheme):
    mounted = mount(*server.location(scheme, "plate"))
    with server.counting() as asked:
        long_listing(mounted.path)
    assert [key for key in asked if key.count("/") > 3] == []
    assert asked.total() <= 60, asked
    assert sorted(os.listdir(mounted.path)) == ["A", "B", "C", "D", "group.json"]
    assert len(json.loads((mounted.path / "group.json").read_text())["plate"]["wells"]) == 24
    assert "group.nc" in os.listdir(mounted.path / "A/1/0")
    with netCDF4.Dataset(mounted.path / "B/group.nc") as dataset:
        np.testing.assert_array_equal(dataset["6/0/1"][:], VALUES)


@everywhere
def test_an_open_sees_what_was_stored_after_a_stat(server, mount, scheme):
    path = server.root / f"changing-{scheme}"
    group = zarr.create_group(path)
    group.create_array("a", data=VALUES)
    zarr.consolidate_metadata(path)
    file = mount(*server.location(scheme, path.name)).path / "group.nc"
    file.stat()
    group["a"].attrs["note"] = "a later attribute"
    group.create_array("a_later_array", data=VALUES)
    zarr.consolidate_metadata(path)
    content = file.read_bytes()
    assert b"a later attribute" in content and b"a_later_array" in content


@everywhere
def test_a_zip_costs_its_directory_and_the_chunks_that_are_read(server, mount, scheme):
    path = server.root / f"zipped-{scheme}"
    values = np.random.default_rng(3).integers(0, 256, (200, 40_000), dtype="u1")
    zarr.create_array(path, data=values, chunks=(1, 40_000))
    shutil.make_archive(str(path), "zip", path)
    start = len(server.sizes)
    mounted = mount(*server.location(scheme, f"{path.name}.zip"), "--io", "direct")
    with (mounted.path / "array.raw").open("rb", buffering=0) as file:
        assert os.pread(file.fileno(), 100, 150 * 40_000) == values[150, :100].tobytes()
    assert sum(server.sizes[start:]) < values.size / 50


def test_consolidated_makes_no_fill_values_of_a_removed_array(server, mount):
    path = server.root / "removed"
    group = zarr.create_group(path)
    group.create_array("gone", data=VALUES)
    group.create_array("sparse", shape=(6,), dtype="i2", fill_value=7)
    zarr.consolidate_metadata(path)
    mounted = mount(*server.location("http", path.name), "--consolidated")
    shutil.rmtree(path / "gone")
    np.testing.assert_array_equal(np.load(mounted.path / "sparse.npy"), [7] * 6)
    with pytest.raises(OSError) as caught:
        (mounted.path / "gone.raw").read_bytes()
    assert caught.value.errno == errno.EIO


def test_consolidated_is_refused_where_it_cannot_hold(server, cli, tmp_path):
    done = cli("ls", *server.location("http", "plate"), "--consolidated", check=False)
    assert "no consolidated metadata" in done.stderr
    done = cli("mount", server.root / "v3", tmp_path, "--consolidated", "--rw", check=False)
    assert done.returncode != 0 and "--consolidated cannot go with --rw" in done.stderr


def test_under_a_ttl_a_file_has_the_size_of_the_shape_that_it_shows(mount, tmp_path):
    array = zarr.create_array(tmp_path / "s", data=VALUES, chunks=(2,))
    file = mount(tmp_path / "s", "--ttl", "300ms").path / "array.npy"
    for _ in range(3):
        array.append(VALUES)
        deadline, shown = time.monotonic() + 30, ()
        while len(shown) < array.shape[0]:
            assert time.monotonic() < deadline
            with file.open("rb") as opened:
                size, shown = os.fstat(opened.fileno()).st_size, np.load(opened)
                assert opened.tell() == size
        time.sleep(0.3)  # A change may be seen in part.
        np.testing.assert_array_equal(np.load(file), array[:])


def test_a_ttl_hides_neither_own_writes_nor_another_array_from_a_writer(mount, tmp_path):
    group = zarr.create_group(tmp_path / "s")
    root = mount(tmp_path / "s", "--rw", "--allow-delete", "--ttl", "forever").path
    assert not (root / "ours.npy").exists() and "ours.npy" not in os.listdir(root)
    np.save(root / "ours.npy", VALUES)
    assert "ours.npy" in os.listdir(root) and b"ours" in (root / "group.nc").read_bytes()
    (root / "ours.npy").unlink()
    assert "ours.npy" not in os.listdir(root) and not (root / "theirs.npy").exists()
    group.create_array("theirs", data=VALUES)
    with pytest.raises(FileExistsError):
        np.save(root / "theirs.npy", -VALUES)
    np.testing.assert_array_equal(group["theirs"][:], VALUES)
