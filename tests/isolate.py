"""Run a command where only loopback exists: `unshare -rn python isolate.py COMMAND...`.

Ray and S3 clients look for cloud metadata and report usage by default. Here they can reach nothing.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path


def interfaces_up():
    with socket.socket() as probe:
        flags = {
            name: fcntl.ioctl(probe, 0x8913, struct.pack("16s24x", name.encode()))
            for _, name in socket.if_nameindex()
        }
    return [name for name, answer in flags.items() if struct.unpack_from("H", answer, 16)[0] & 1]


def isolated(*command):
    return ["unshare", "-rn", sys.executable, __file__, *map(str, command)]


if __name__ == "__main__":
    if interfaces_up():
        sys.exit("This must be run in a new network namespace.")
    with socket.socket() as control:
        fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 0x41))  # SIOCSIFFLAGS: up
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "RAY_", "XDG_"))
        } | {
            "HOME": home,
            "TOKENMILL_TEST_ISOLATED": "1",
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "dummy-id",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "HF_HUB_OFFLINE": "1",
        }
        sys.exit(subprocess.run(sys.argv[1:], env=environment).returncode)
