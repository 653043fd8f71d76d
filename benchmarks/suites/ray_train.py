"""From Parquet files to a saved model on a Ray cluster that is already running, beside Ray Train."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import distboost
from benchmarks.libraries import OURS, make_library
from benchmarks.measure import Case
from benchmarks.suites.files import measure_files
from benchmarks.workloads import TRAINING, WARM_UP_ROWS

_LOCAL_CLUSTER = Path(__file__).parents[2] / "deploy" / "local_cluster.py"
_STORE_MIB = 4096  # Ray Data spills nothing
_POLL_SECONDS, _DEFAULT_POLL_SECONDS = 0.2, 2  # how often Ray Train's controller looks at its workers


def ray_train(scale, threads):
    """All start one worker a core inside the clock."""
    workload = TRAINING["deep"].scaled(scale)
    fits = {
        OURS: _fit_on_actors,
        "ray-train": partial(_fit_with_ray_train, uses_ray_data=True),
        "ray-train-pyarrow": _fit_with_ray_train,
    }
    trials = {name: partial(_trial, fit, workload, threads) for name, fit in fits.items()}
    yield Case("cluster", f"Parquet {workload.caption}", trials, partial(workload.data.files, "parquet"))

    # With so few rows, all that differs is the waiting.
    tiny = replace(workload, title="2,000 x 50", data=replace(workload.data, rows=WARM_UP_ROWS), rounds=10)
    fits = {"once": _fit_with_ray_train, "every-round": partial(_fit_with_ray_train, reports_rounds=True)}
    trials = {name: partial(_trial, fit, tiny, threads, _DEFAULT_POLL_SECONDS) for name, fit in fits.items()}
    yield Case("reports", f"Ray Train's reports, {tiny.caption}", trials, partial(tiny.data.files, "parquet"))


def _trial(fit, workload, threads, poll_seconds=_POLL_SECONDS):
    # Ray's CPUs are only counts. With twice the cores, Ray Data can read on every core while the workers hold theirs.
    with _connected_to_cluster(2 * threads, poll_seconds):
        scorer = make_library("xgboost", workload, threads)  # all write XGBoost's format
        return measure_files(partial(fit, workload.params, threads), workload, "parquet", scorer)


@contextlib.contextmanager
def _connected_to_cluster(cpus, poll_seconds):
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_TRAIN_HEALTH_CHECK_INTERVAL_S=str(poll_seconds))
    import ray

    with tempfile.TemporaryDirectory() as scratch:
        state = Path(scratch, "cluster.json")
        options = ["--nodes=1", f"--cpus={cpus}", f"--store-mib={_STORE_MIB}", f"--state={state}"]
        # With `--serve` it stays a child of this process, so that its memory is measured.
        with subprocess.Popen([sys.executable, _LOCAL_CLUSTER, "start", "--serve", *options]) as cluster:
            try:
                while not state.exists():
                    if cluster.poll() is not None:
                        raise RuntimeError("The local cluster did not start.")
                    time.sleep(0.1)
                with ray.init(json.loads(state.read_text())["address"], log_to_driver=False):
                    yield
            finally:
                cluster.terminate()


def _fit_on_actors(params, count, folder, rounds, path):
    with distboost.Workers("ray", count=count, threads=1) as workers:
        distboost.train(params, distboost.DMatrix(folder, label="y"), rounds, workers=workers).save_model(path)


def _fit_with_ray_train(params, count, folder, rounds, path, *, uses_ray_data=False, reports_rounds=False):
    """Ray Data is the documented way to feed the workers. It is quicker for each to read its own share of the files."""
    import ray.data
    import ray.train
    from ray.train.xgboost import RayTrainReportCallback, XGBoostTrainer

    def train_on_worker():
        import xgboost
        from pyarrow import parquet

        rank = ray.train.get_context().get_world_rank()
        if uses_ray_data:
            frame = ray.train.get_dataset_shard("train").materialize().to_pandas()
        else:
            files = sorted(map(str, folder.iterdir()))
            frame = parquet.read_table(files[rank::count] or files).to_pandas()
        labels = frame.pop("y")
        matrix = xgboost.QuantileDMatrix(frame, labels, nthread=1)
        # The callback reports every round, and each report waits for the controller's next look.
        callbacks = [RayTrainReportCallback(checkpoint_at_end=False)] if reports_rounds else []
        model = xgboost.train(params | {"nthread": 1}, matrix, rounds, callbacks=callbacks)
        with tempfile.TemporaryDirectory() as saved:
            model.save_model(Path(saved, RayTrainReportCallback.CHECKPOINT_NAME))
            ray.train.report({}, ray.train.Checkpoint.from_directory(saved) if rank == 0 else None)

    with tempfile.TemporaryDirectory() as storage:
        trainer = XGBoostTrainer(
            train_on_worker,
            datasets={"train": ray.data.read_parquet(str(folder))} if uses_ray_data else None,
            scaling_config=ray.train.ScalingConfig(num_workers=count, resources_per_worker={"CPU": 1}),
            run_config=ray.train.RunConfig(storage_path=storage),
        )
        RayTrainReportCallback.get_model(trainer.fit().checkpoint).save_model(path)
