"""Who can mount, and who can get in. Each script has a mount namespace of its own."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
import zarr

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")

OWNER, OTHER = 65534, 65533
PRELUDE = f"""
set -eux
as() {{ setpriv --reuid "$1" --regid "$1" --clear-groups --reset-env "${{@:2}}"; }}
owner() {{ as {OWNER} "$@"; }}
other() {{ as {OTHER} "$@"; }}
# fails CODE PATTERN COMMAND...
fails() {{
    said=$("${{@:3}}" 2>&1) && code=0 || code=$?
    [[ $code == "$1" && $said == *"$2"* ]]
}}
hide_fusermount() {{
    mount --bind /dev/null "$(realpath "$(command -v fusermount3)")"
}}
touch fuse.conf
mount --bind fuse.conf /etc/fuse.conf
trap './zarrfs unmount --force mnt || true' EXIT
"""


@pytest.fixture
def script(zarrfs_bin):
    """Run bash, as root, beside the binary, a store and a mount point that OWNER owns."""
    with tempfile.TemporaryDirectory() as name:  # pytest's own are closed to other users
        home = Path(name)
        shutil.copy(zarrfs_bin, home / "zarrfs")
        zarr.open_group(home / "store").create_array("a", data=np.frombuffer(b"data", "u1"))
        (home / "mnt").mkdir()
        subprocess.run(["chown", "-R", f"{OWNER}:{OWNER}", home], check=True)
        subprocess.run(["chmod", "-R", "u=rwX,go=rX", home], check=True)

        def run(text):
            command = [Path(__file__).with_name("with-user-fuse"), "bash", "-c", PRELUDE + text]
            subprocess.run(command, cwd=home, check=True, timeout=120)

        yield run


def test_root_needs_no_fusermount(script):
    script("""
        hide_fusermount
        ./zarrfs mount store mnt --log-file log
        [[ $(cat mnt/a.raw) == data ]]
        fails 1 'Permission denied' owner cat mnt/a.raw
        ./zarrfs unmount mnt
        [[ ! -e mnt/a.raw ]]
    """)


def test_an_ordinary_user(script):
    script("""
        owner ./zarrfs mount store mnt --rw --log-file log
        owner sh -c 'printf mine > mnt/a.raw'
        fails 1 'Permission denied' other cat mnt/a.raw
        fails 1 'belongs to user' other ./zarrfs status mnt
        fails 1 'belongs to user' other ./zarrfs unmount --force mnt
        fails 7 'a.raw open' owner sh -c 'exec 5< mnt/a.raw; ./zarrfs unmount mnt; exit $?'
        owner ./zarrfs unmount mnt
        [[ $(./zarrfs cat store a) == mine ]]

        owner ./zarrfs mount store mnt --log-file log
        pid=$(./zarrfs status mnt --json | grep -Po '"pid": \\K[0-9]+')
        kill -KILL "$pid"
        fails 0 'removed a dead mount' owner ./zarrfs mount store mnt --log-file log
        [[ $(owner cat mnt/a.raw) == mine ]]
        ./zarrfs unmount mnt
    """)


def test_allow_other_enforces_permissions(script):
    script("""
        fails 4 user_allow_other owner ./zarrfs mount store mnt --allow-other --log-file log
        echo user_allow_other > fuse.conf
        owner ./zarrfs mount store mnt --allow-other --rw --log-file log
        [[ $(other cat mnt/a.raw) == data ]]
        fails 2 'Permission denied' other sh -c 'printf evil > mnt/a.raw'
        fails 1 'Permission denied' other mkdir mnt/group
        fails 1 'belongs to user' other ./zarrfs unmount mnt
        owner ./zarrfs unmount mnt
        [[ $(./zarrfs cat store a) == data ]]
    """)


def test_a_rewritten_file_is_not_opened_to_the_writers_group(script):
    script("""
        chgrp 4242 store/a/c/0 && chmod 640 store/a/c/0
        owner ./zarrfs mount store mnt --rw --log-file log
        owner sh -c 'printf mine > mnt/a.raw'
        [[ $(stat -c %a store/a/c/0) == 600 ]]
    """)


def test_a_refusal_is_in_fusermounts_own_words(script):
    script("""
        mkdir roots
        fails 4 'user has no write access' owner ./zarrfs mount store roots --log-file log
        echo 'mount_max = 0' > fuse.conf
        fails 4 'too many FUSE filesystems' owner ./zarrfs mount store mnt --log-file log
        fails 4 'too many FUSE filesystems' owner ./zarrfs mount -f store mnt --allow-other
    """)


def test_fusermount_takes_an_awkward_store_name(script):
    script(r"""
        mv store 'a,allow_other\b'
        owner ./zarrfs mount 'a,allow_other\b' mnt --log-file log
        [[ $(owner cat mnt/a.raw) == data ]]
        [[ $(findmnt -no SOURCE,FSTYPE "$PWD/mnt") == *'/a,allow_other\b fuse.zarrfs' ]]
    """)


def test_what_is_missing_is_named(script):
    script("""
        hide_fusermount
        fails 4 'install the package fuse3' owner ./zarrfs mount store mnt --log-file log
        fails 4 'install the package fuse3' owner ./zarrfs demo
        touch closed && chmod 600 closed && mount --bind closed /dev/fuse
        fails 4 'may not open /dev/fuse' owner ./zarrfs doctor
    """)
