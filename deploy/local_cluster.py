"""Run a Ray cluster of several nodes on this machine, for trying out jobs while nodes come and go.

It listens on loopback only and contacts no outside address. It needs only ray[default].
"""

import argparse
import json
import os
import shutil
import signal
import site
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Client, Listener
from pathlib import Path
from typing import Any

# Ray reads this when it is imported. It keeps Ray on loopback, on Linux too.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
sys.path.append(str(Path(__file__).resolve().parents[1] / "actors"))  # so that distboost need not be installed

from ray.cluster_utils import Cluster

from distboost_actors.ray_internals import ensure_auth_token

# isort: split
import psutil  # Ray brings its own copy

_START_SECONDS = 300
_STOP_SECONDS = 30


def start(options: argparse.Namespace) -> None:
    if _running(options.state):
        sys.exit("The cluster is running already.")
    options.state.parent.mkdir(parents=True, exist_ok=True)
    options.state.unlink(missing_ok=True)
    log = options.state.with_suffix(".log")
    with log.open("w") as output:
        command = [sys.executable, __file__, *sys.argv[1:], "--serve"]
        supervisor = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    deadline = time.monotonic() + _START_SECONDS
    try:
        while not options.state.exists():
            if supervisor.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"The cluster did not start. See {log}.")
            time.sleep(0.1)
    except BaseException:
        supervisor.terminate()
        raise
    state = json.loads(options.state.read_text())
    print(f"export RAY_API_SERVER_ADDRESS={state['dashboard']}  # for `ray job submit`")
    print(f"export RAY_ADDRESS={state['address']} RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0  # for a driver started here")
    # On stderr, since stdout is for `eval`. The token itself would end up in logs.
    print(f"The dashboard is at {state['dashboard']}", file=sys.stderr)
    print("It asks for the cluster's token, which `ray get-auth-token` prints.", file=sys.stderr)


def stop(options: argparse.Namespace) -> None:
    """Stop the processes that `start` launched, and leave any other Ray alone."""
    if not (supervisor := _running(options.state)):
        sys.exit("The cluster is not running.")
    processes = [supervisor, *supervisor.children(recursive=True)]
    supervisor.terminate()
    for straggler in psutil.wait_procs(processes, _STOP_SECONDS)[1]:
        straggler.kill()
    options.state.unlink()


def request(options: argparse.Namespace) -> None:
    """Have the background process carry out an action on the nodes."""
    if not _running(options.state):
        sys.exit("The cluster is not running.")
    with Client(json.loads(options.state.read_text())["socket"]) as connection:
        connection.send(options)
        answer = connection.recv()
    if isinstance(answer, Exception):
        sys.exit(str(answer))
    print(answer)


class Nodes:
    """The nodes other than the head. Each public method is an action of the command, and returns what it prints."""

    def __init__(self, cluster: Cluster, defaults: argparse.Namespace) -> None:
        self._cluster, self._defaults = cluster, defaults
        self._by_name: dict[str, Any] = {}
        self._draining: set[str] = set()

    def add(self, options: argparse.Namespace) -> str:
        name = f"node-{len(self._by_name) + 1}"
        self._by_name[name] = self._cluster.add_node(
            node_name=name,
            num_cpus=self._defaults.cpus if options.cpus is None else options.cpus,
            resources=self._defaults.resources if options.resources is None else options.resources,
            object_store_memory=self._defaults.store_mib * 2**20,
            # By default all nodes would unpack a job's files into one folder, deleting each other's.
            runtime_env_dir_name=f"runtime_resources_{name}",
        )
        _exit_on_sigterm()  # Ray has installed a handler that would first drain this node
        return name

    def drain(self, options: argparse.Namespace) -> str:
        """As a cloud takes back a spot machine. Ray stops the node once it is idle, but leaves the deadline to us."""
        node = self._alive(options.node)
        command = [sys.executable, "-m", "ray.scripts.scripts", "drain-node", f"--address={self._cluster.address}"]
        command += [f"--node-id={node.node_id}", f"--deadline-remaining-seconds={options.deadline}"]
        command += ["--reason=DRAIN_NODE_REASON_PREEMPTION", "--reason-message=Drained by local_cluster.py"]
        if (drained := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise RuntimeError(drained.stderr.strip())
        self._draining.add(options.node)
        deadline = threading.Timer(options.deadline, _kill, [node])
        deadline.daemon = True
        deadline.start()
        return f"{options.node} is draining. It stops when it is idle, or is killed in {options.deadline} s."

    def kill(self, options: argparse.Namespace) -> str:
        _kill(self._alive(options.node))
        return f"{options.node} was killed."

    def nodes(self, options: argparse.Namespace) -> str:
        return "\n".join(f"{name}  {self._state(name):8}  {node.node_id}" for name, node in self._by_name.items())

    def _state(self, name: str) -> str:
        if "raylet" not in dict(self._by_name[name].live_processes()):
            return "dead"
        return "draining" if name in self._draining else "alive"

    def _alive(self, name: str) -> Any:
        alive = [each for each in self._by_name if self._state(each) != "dead"]
        if name not in alive:
            raise RuntimeError(f"No running node is named {name}. Running: {', '.join(alive) or 'none'}.")
        return self._by_name[name]


def serve(options: argparse.Namespace) -> None:
    """Runs in the background, as the parent of all nodes."""
    _exit_on_sigterm()
    scratch = Path(tempfile.mkdtemp(prefix="ray-"))
    os.environ.update(
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",  # a job's `python` is this one
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="nowhere:",  # Ray would report that reports are off
        RAY_TMPDIR=str(scratch),  # so that a bare ray.init() elsewhere does not join this cluster
    )
    os.environ.pop("RAY_ADDRESS", None)
    cluster = Cluster(shutdown_at_exit=True)
    try:
        _add_head(cluster, scratch, options.dashboard_port)
        nodes = Nodes(cluster, options)
        for _ in range(options.nodes):
            nodes.add(options)
        with Listener(str(scratch / "requests")) as listener:  # only this user can enter the folder
            addresses = {"address": cluster.address, "dashboard": f"http://{cluster.webui_url}"}
            _write_state(options.state, socket=listener.address, **addresses)
            while True:
                _answer(listener, nodes)
    finally:
        cluster.shutdown()
        shutil.rmtree(scratch, ignore_errors=True)


def _answer(listener: Listener, nodes: Nodes) -> None:
    with suppress(EOFError, ConnectionError), listener.accept() as connection:  # the caller may be interrupted
        options = connection.recv()
        try:
            answer = getattr(nodes, options.action)(options)
        except Exception as error:  # a bad request must not end the cluster
            answer = RuntimeError(str(error))
        connection.send(answer)


def _kill(node: Any) -> None:
    """All its processes at once, without a word to the head, as when a machine fails."""
    for _, process in node.live_processes():
        with suppress(psutil.NoSuchProcess):
            for child in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        process.wait()


def _exit_on_sigterm() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())


def _add_head(cluster: Cluster, scratch: Path, dashboard_port: int) -> None:
    """The head asks cloud metadata addresses who hosts it, unless it finds a launcher's file in its home."""
    home = Path.home()
    ensure_auth_token()
    os.environ.setdefault("RAY_AUTH_TOKEN_PATH", str(home / ".ray" / "auth_token"))
    os.environ.setdefault("XDG_CACHE_HOME", str(home / ".cache"))
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["HOME"] = str(scratch)
    cluster.add_node(num_cpus=0, include_dashboard=True, dashboard_port=dashboard_port, dashboard_agent_listen_port=0)
    os.environ["HOME"] = str(home)
    _exit_on_sigterm()


def _write_state(file: Path, **addresses: str) -> None:
    draft = file.with_suffix(".part")
    draft.write_text(json.dumps({"pid": os.getpid(), "started": psutil.Process().create_time(), **addresses}))
    draft.replace(file)


def _running(file: Path) -> psutil.Process | None:
    """The background process, if it is still running. Its start time is checked, since ids are reused."""
    try:
        state = json.loads(file.read_text())
        supervisor = psutil.Process(state["pid"])
        return supervisor if abs(supervisor.create_time() - state["started"]) < 2 else None
    except (FileNotFoundError, psutil.NoSuchProcess):
        return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["start", "stop", "add", "drain", "kill", "nodes"])
    parser.add_argument("node", nargs="?", help="the node to drain or kill, as `add` and `nodes` name it")
    parser.add_argument("--nodes", type=int, default=2, help="nodes to start besides the head, which has no CPUs (2)")
    parser.add_argument("--cpus", type=int, help="CPUs of each node (1; for `add`, as at the start)")
    parser.add_argument("--resources", type=json.loads, help="custom resources of each node, as JSON (likewise)")
    parser.add_argument("--store-mib", type=int, default=150, help="MiB in each node's object store (150)")
    parser.add_argument("--deadline", type=int, default=120, help="seconds until a draining node is killed (120)")
    parser.add_argument("--dashboard-port", type=int, default=8265, help="where jobs are submitted (8265)")
    parser.add_argument("--state", type=Path, default=Path.home() / ".ray" / "local_cluster.json", help="state file")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_intermixed_args()
    if (options.node is None) == (options.action in ("drain", "kill")):
        parser.error("drain and kill take a node's name, and the other actions take none")
    action = serve if options.serve else {"start": start, "stop": stop}.get(options.action, request)
    action(options)


if __name__ == "__main__":
    main()
