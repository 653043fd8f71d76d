"""The command: `python -m benchmarks --help`."""

import compileall
import os
import traceback
from pathlib import Path

import click

import distboost
import distboost_actors
from benchmarks.chart import draw_chart
from benchmarks.measure import run_fresh
from benchmarks.results import Results
from benchmarks.suites import ON_REQUEST, QUICK, SEEDED, SUITES
from benchmarks.tables import describe, markdown
from distboost_actors import usable_cores

_QUICK_SCALE = 0.05


@click.command(epilog=f"Suites: {', '.join(SUITES)}.")
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)), metavar="[SUITE]...")
@click.option("--quick", is_flag=True, help=f"A twentieth of the rows, once; by default only {', '.join(QUICK)}.")
@click.option("-c", "--case", "names", multiple=True, help="Run only this case. May be repeated.")
@click.option("-o", "--only", multiple=True, help="Run only this contender, such as xgboost. May be repeated.")
@click.option("--repeats", type=click.IntRange(1), help="Runs of each contender.  [default: 3]")
@click.option("--scale", type=click.FloatRange(0, min_open=True), help="Multiplies the rows.  [default: 1]")
@click.option(
    "--seed", type=click.IntRange(0), default=0, help="Draws the shapes of twelve workloads. 0 is for tuning."
)
@click.option("--threads", type=click.IntRange(1, usable_cores()), default=usable_cores(), help="Cores for everyone.")
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), help="The JSON file to add results to.")
@click.option("--list", "listing", is_flag=True, help="Name the cases and their contenders, and run nothing.")
@click.option("--report", is_flag=True, help="Make the tables and the chart from earlier results, and run nothing.")
def main(suites, quick, names, only, repeats, scale, seed, threads, output, listing, report):
    """Time distboost beside its peers. The tables and the chart are saved next to the JSON file."""
    scale, repeats = scale or (_QUICK_SCALE if quick else 1.0), repeats or (1 if quick else 3)
    suites = suites or (QUICK if quick else [suite for suite in SUITES if listing or suite not in ON_REQUEST])
    chosen = _choose([(suite, case) for suite in suites for case in _cases(suite, scale, threads, seed)], names, only)
    if listing:
        for suite, case, contenders in chosen:
            click.echo(f"{suite:10} {case.name:21} {case.title}: {', '.join(contenders)}")
        return
    output = output or Path(f"build/benchmarks/scale-{scale:g}-seed-{seed}.json")
    output.parent.mkdir(parents=True, exist_ok=True)
    results = Results(output, scale, threads, seed)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    for package in (distboost, distboost_actors):
        compileall.compile_dir(package.__path__[0], quiet=2)  # as pip has done for the peers
    failures = [] if report else [name for choice in chosen for name in _run_case(*choice, repeats, results)]
    tables = markdown(results)
    output.with_suffix(".md").write_text(tables)
    draw_chart(results, output.with_suffix(".svg"))
    click.echo(tables)
    if failures:
        raise click.ClickException(f"These failed: {', '.join(failures)}.")


def _cases(suite, scale, threads, seed):
    return SUITES[suite](scale, threads, seed) if suite in SEEDED else SUITES[suite](scale, threads)


def _choose(cases, names, only):
    known = {"--case": {case.name for _, case in cases}, "--only": {name for _, case in cases for name in case.trials}}
    for (option, choices), given in zip(known.items(), (names, only), strict=True):
        if unknown := set(given) - choices:
            raise click.UsageError(f"{option} {min(unknown)} is not one of: {', '.join(sorted(choices))}.")
    return [
        (suite, case, [name for name in case.trials if name in only or not only])
        for suite, case in cases
        if case.name in names or not names
    ]


def _run_case(suite, case, contenders, repeats, results):
    """The contenders take turns, so that a busy spell hurts them alike. Returns the names of those that failed."""
    trials, failures = {name: [] for name in contenders}, []
    if case.prepare and contenders:
        run_fresh(case.prepare)
    for _ in range(repeats):
        for name in list(trials):
            label = f"{suite}/{case.name}/{name}"
            try:
                measures = run_fresh(case.trials[name])
                if measures.pop("compiled", False):
                    click.echo(f"{label} had to compile, and runs again", err=True)
                    measures = run_fresh(case.trials[name])
            except Exception:
                traceback.print_exc()
                failures.append(label)
                del trials[name]
                continue
            trials[name].append(measures)
            results.replace(suite, case, name, trials[name])
            click.echo(f"{label}: {describe(measures)}", err=True)
    return failures


if __name__ == "__main__":
    main()
