"""Three Ray hosts and an S3 server, in network namespaces of their own. They share one kernel and its cores.

Each namespace lives only as long as a process that is started here, so nothing else on the machine is touched,
and nothing is left. Each host has its own address, and its own disk at `Hosts.disk`.
"""

import os
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from harness import pause
from harness.processes import Command, wait_until

SWITCH = "10.77.0.254"  # also the S3 server
ADDRESSES = ("10.77.0.1", "10.77.0.2", "10.77.0.3")


def minio_program():
    return os.environ.get("MINIO") or shutil.which("minio")


def can_make_hosts():
    tools = all(map(shutil.which, ("unshare", "nsenter", "ip"))) and minio_program()
    return bool(tools) and not subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode


@dataclass
class Hosts:
    stack: ExitStack
    folder: Path
    variables: dict
    switch: int = 0  # the process that holds its namespace
    holders: list = field(default_factory=list)

    @property
    def disk(self):
        return self.folder / "disk"

    def disk_of(self, host):
        """As seen from outside the host."""
        return self.folder / f"disk-{host}"

    def _inside(self, host):
        holder = self.switch if host is None else self.holders[host]
        return ("nsenter", "--target", holder, "--net", "--mount", f"--wd={Path.cwd()}")

    def start(self, host, *arguments):
        """A command on a host, or with None, beside the S3 server."""
        return self.stack.enter_context(Command(*self._inside(host), *arguments, **self.variables))

    def run(self, host, *arguments):
        return self.start(host, *arguments).finish()

    def shell(self, host, script):
        subprocess.run([*map(str, self._inside(host)), "sh", "-ec", script], check=True)

    def set_link(self, host, state):
        self.shell(None, f"ip link set to-{host} {state}")

    def upload(self, folder, name):
        script = "import sys, pyarrow.fs; pyarrow.fs.copy_files(*sys.argv[1:])"
        self.run(None, sys.executable, "-c", script, Path(folder).resolve(), f"s3://bucket/{name}")
        return f"s3://bucket/{name}"

    def download(self, name, folder):
        script = "import sys, pyarrow.fs; pyarrow.fs.copy_files(*sys.argv[1:])"
        folder.mkdir(parents=True)
        self.run(None, sys.executable, "-c", script, f"s3://bucket/{name}", folder)
        return folder

    def _namespace(self):
        holder = self.stack.enter_context(Command("unshare", "--net", "--mount", "sh", "-c", "echo; exec sleep inf"))
        holder.process.stdout.readline()
        return holder.process.pid

    def _daemon(self, host, name, *arguments):
        log = self.folder / f"{name}.log"
        self.start(host, "sh", "-c", f"exec {shlex.join(map(str, arguments))} > {log} 2>&1")
        return log

    def wire(self):
        self.switch = self._namespace()
        self.disk.mkdir()
        self.shell(None, f"ip link add hub type bridge; ip addr add {SWITCH}/24 dev hub; ip link set hub up")
        self.shell(None, "ip link set lo up")
        for host, address in enumerate(ADDRESSES):
            self.holders.append(self._namespace())
            self.disk_of(host).mkdir()
            (self.disk_of(host) / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks for cloud metadata
            self.shell(None, f"ip link add to-{host} type veth peer name eth0 netns {self.holders[host]}")
            self.shell(None, f"ip link set to-{host} master hub up")
            self.shell(host, f"ip addr add {address}/24 dev eth0; ip link set eth0 up; ip link set lo up")
            self.shell(host, f"mount --bind {self.disk_of(host)} {self.disk}")

    def boot(self):
        (self.folder / "s3" / "bucket").mkdir(parents=True)
        server = ("server", self.folder / "s3", "--address", f"{SWITCH}:9000", "--certs-dir", self.folder / "certs")
        logs = {self._daemon(None, "minio", minio_program(), *server): "API:"}
        for host, address in enumerate(ADDRESSES):
            joining = ("--address", f"{ADDRESSES[0]}:6379")
            if host == 0:
                joining = ("--head", "--port", 6379, "--dashboard-host", address, "--temp-dir", self.disk / "ray")
            sizes = ("--num-cpus", 1, "--object-store-memory", 200_000_000)
            log = self._daemon(
                host, f"ray-{host}", "ray", "start", "--block", "--node-ip-address", address, *joining, *sizes
            )
            logs[log] = "runtime started"
            if host != 1:  # the last two start side by side
                wait_until(lambda: all(log.exists() and word in log.read_text() for log, word in logs.items()), 120)


@contextmanager
def three_hosts():
    secret = secrets.token_hex(32)
    with tempfile.TemporaryDirectory(prefix="hosts") as name, ExitStack() as stack:  # short, for Ray's sockets
        folder = Path(name)
        variables = dict.fromkeys(("HOME", "TMPDIR", "INL_SCALE_CACHE"), folder / "disk")
        variables |= dict.fromkeys(("MINIO_ROOT_USER", "AWS_ACCESS_KEY_ID"), secret[:20])
        variables |= dict.fromkeys(("MINIO_ROOT_PASSWORD", "AWS_SECRET_ACCESS_KEY"), secret[20:60])
        variables |= {
            pause.VARIABLE: folder / "pause",
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "AWS_ENDPOINT_URL": f"http://{SWITCH}:9000",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "GLOO_SOCKET_IFNAME": "eth0",
            "PYTHONUNBUFFERED": 1,
            "RAY_AUTH_TOKEN": secret,
            "RAY_USAGE_STATS_ENABLED": 0,
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_API_SERVER_ADDRESS": f"http://{ADDRESSES[0]}:8265",
            "RAY_health_check_period_ms": 1000,  # so that a silent host is given up in seconds
            "RAY_health_check_timeout_ms": 4000,
            "RAY_health_check_failure_threshold": 3,
        }
        hosts = Hosts(stack, folder, variables)
        hosts.wire()
        hosts.boot()
        hosts.variables = variables | {"RAY_ADDRESS": f"{ADDRESSES[0]}:6379"}
        yield hosts
