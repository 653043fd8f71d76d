"""The JSON file of results, which later runs with the same settings add to."""

import json
import platform
import statistics
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import click

from benchmarks.libraries import OURS, PEERS
from distboost.storage.files import write_atomically


class Results:
    def __init__(self, path, scale, threads, seed):
        self.path = path
        self.setup = {"scale": scale, "threads": threads, "seed": seed, "processor": _processor()}
        self.records = []
        if path.exists():
            earlier = json.loads(path.read_text())
            if earlier["setup"] != self.setup:
                raise click.UsageError(f"{path} was measured with {earlier['setup']}. Choose another --output.")
            self.records = earlier["records"]
        modules = ("distboost", "xgboost", "lightgbm", "numba", "ray")
        self.versions = {"Python": platform.python_version()} | {
            name: import_module(name).__version__ for name in modules if find_spec(name)
        }

    def replace(self, suite, case, contender, trials):
        """Keep `trials` in place of any that an earlier run left for this contender."""
        key = {"suite": suite, "case": case.name, "contender": contender}
        record = key | {"title": case.title, "trials": trials}
        places = [i for i, other in enumerate(self.records) if key.items() <= other.items()]
        if places:
            self.records[places[0]] = record
        else:
            self.records.append(record)
        document = {"setup": self.setup, "versions": self.versions, "records": self.records}
        write_atomically(self.path, json.dumps(document, indent=1).encode())

    def medians(self):
        """`{suite: {title: {contender: {measure: median}}}}`"""
        suites = {}
        for record in self.records:
            trials = record["trials"]
            measures = {name: statistics.median(trial[name] for trial in trials) for name in trials[0]}
            cases = suites.setdefault(record["suite"], {})
            cases.setdefault(record["title"], {})[record["contender"]] = measures | {"runs": len(trials)}
        return suites


def speedups(cases, measure):
    """`{title: the fastest peer's time over ours}`, for the cases that have both."""
    found = {}
    for title, contenders in cases.items():
        theirs = [measures[measure] for name, measures in contenders.items() if is_peer(name) and measure in measures]
        if theirs and measure in contenders.get(OURS, {}):
            found[title] = min(theirs) / contenders[OURS][measure]
    return found


def is_peer(contender):
    return contender in PEERS or contender.startswith("ray-train")


def _processor():
    description = Path("/proc/cpuinfo")
    lines = description.read_text().splitlines() if description.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
