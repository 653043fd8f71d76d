"""Separate hosts, which are network namespaces on a bridge, and a Ray cluster on them. It needs root and iproute2.

Call `isolate` first. The bridge then lives in a namespace of its own, which has no way out.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

HEAD = "10.77.0.1"
_ISOLATED = "DISTBOOST_ISOLATED"
_RAY = [sys.executable, "-u", "-m", "ray.scripts.scripts"]
_NOBODY = "02:00:00:00:00:99"  # a hardware address that no host has

# Ray finds its own address by looking up the route to a public DNS server. This makes it look up the head's.
_SITECUSTOMIZE = f"""
import ray._private.services as services
lookup = services.node_ip_address_from_perspective
services.node_ip_address_from_perspective = lambda address=None: lookup(address or "{HEAD}:6379")
"""


def isolate() -> None:
    """Run this program again in a new network namespace, unless that has been done."""
    if not os.environ.get(_ISOLATED):
        os.execvpe("unshare", ["unshare", "--net", *sys.orig_argv], {**os.environ, _ISOLATED: "1"})


def make_bridge() -> None:
    assert os.environ.get(_ISOLATED), "Call isolate() first."
    for command in ("link set lo up", "link add bridge0 type bridge", f"address add {HEAD}/24 dev bridge0"):
        _ip(command)
    _ip("link set bridge0 address 02:00:00:00:00:01 up")  # or it would change as hosts come and go


class Host:
    """It lasts as long as one process, which does nothing but hold its namespace."""

    ray: subprocess.Popen  # its `ray start`

    def __init__(self, number: int) -> None:
        self.address, self._cable = f"10.77.0.{number + 1}", f"cable{number}"
        self.holder = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec cat"], stdin=-1, stdout=-1)
        self.holder.stdout.readline()
        self.enter = ["nsenter", f"--net=/proc/{self.holder.pid}/ns/net"]
        _ip(f"link add {self._cable} type veth peer name eth0 netns {self.holder.pid}")
        _ip(f"link set {self._cable} master bridge0 up")
        for command in ("link set lo up", f"address add {self.address}/24 dev eth0", "link set eth0 up"):
            _ip(command, self.enter)

    @contextmanager
    def entered(self):
        """Sockets, threads and processes that this thread makes within the block belong to the host."""
        with Path("/proc/thread-self/ns/net").open() as before, Path(f"/proc/{self.holder.pid}/ns/net").open() as own:
            _enter_namespace(own)
            try:
                yield
            finally:
                _enter_namespace(before)

    def limit(self, gigabits: float) -> None:
        """A second, in each direction. Not from within `entered`."""
        bucket = f"root tbf rate {gigabits * 1000:.0f}mbit burst {max(16, 16 * gigabits):.0f}kb limit 16mb"
        for enter, device in ((self.enter, "eth0"), ([], self._cable)):
            subprocess.run([*enter, "tc", "qdisc", "replace", "dev", device, *bucket.split()], check=True)

    def pull_cable(self) -> None:
        """Its packets vanish, and neither side is told."""
        _ip(f"link set {self._cable} nomaster")

    def kill(self) -> None:
        _kill_descendants(psutil.Process(self.ray.pid))
        self.ray.kill()

    def cut_off_from(self, other: "Host") -> None:
        for one, two in ((self, other), (other, self)):
            _ip(f"neighbour replace {two.address} lladdr {_NOBODY} dev eth0 nud permanent", one.enter)


class Hosts(ExitStack):
    """The head has no CPUs, and shares this process's address. This process is set up to be a driver."""

    def __enter__(self) -> "Hosts":
        make_bridge()
        self._count = 0
        home = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="hosts-", ignore_cleanup_errors=True)))
        self.callback(_kill_children)
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # or the head would ask for cloud metadata
        (home / "sitecustomize.py").write_text(_SITECUSTOMIZE)
        os.environ.pop("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", None)
        os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
        os.environ.update(HOME=str(home), RAY_TMPDIR=str(home), RAY_ADDRESS=f"{HEAD}:6379", RAY_AUTH_TOKEN="0" * 64)
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_USAGE_STATS_REPORT_URL="nowhere:")
        exec(_SITECUSTOMIZE, {})
        self._environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(home), *sys.path])}
        self._start([], HEAD, "--head", "--include-dashboard=false", "--num-cpus=0")
        return self

    def add(self, cpus: int = 1) -> Host:
        self._count += 1
        host = Host(self._count)
        host.ray = self._start(host.enter, host.address, f"--address={HEAD}:6379", f"--num-cpus={cpus}")
        return host

    def drain(self, node_id: str) -> None:
        """As a cloud gives notice of taking back a spot machine."""
        notice = ["--reason=DRAIN_NODE_REASON_PREEMPTION", "--reason-message=test", "--deadline-remaining-seconds=120"]
        subprocess.run([*_RAY, "drain-node", f"--node-id={node_id}", *notice], env=self._environment, check=True)

    def _start(self, enter: list[str], address: str, *options: str) -> subprocess.Popen:
        ray = [*_RAY, "start", "--block", "--object-store-memory=80000000"]
        log = Path.home() / f"{address}.log"
        with log.open("w") as output:
            command = [*enter, *ray, f"--node-ip-address={address}", *options]
            node = subprocess.Popen(command, env=self._environment, stdout=output, stderr=output)
        while "Ray runtime started" not in log.read_text():
            if node.poll() is not None:
                raise RuntimeError(log.read_text())
            time.sleep(0.1)
        return node


def _ip(command: str, enter: list[str] | None = None) -> None:
    subprocess.run([*(enter or []), "ip", *command.split()], check=True)


def _enter_namespace(file) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0):  # os.setns needs Python 3.12
        raise OSError(ctypes.get_errno(), "cannot enter the network namespace")


def _kill_children() -> None:
    import ray

    ray.shutdown()
    _kill_descendants(psutil.Process())


def _kill_descendants(process: psutil.Process) -> None:
    for child in process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()
