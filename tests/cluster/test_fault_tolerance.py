"""Whatever happens to local workers, the model is that of an undisturbed run."""

import sys
import traceback

import pytest

import distboost as db
from tests.cluster import faults

pytestmark = pytest.mark.slow


def restarts(caplog):
    return [message for message in caplog.messages if "Recovering" in message]


def test_workers_killed_at_each_step_of_loading(rows_file, undisturbed, caplog):
    with db.Workers("processes", count=3, threads=1) as workers:
        faults.die_in_calls(workers.group(), {1, 5, 10, 16})
        assert faults.train(workers, rows_file) == undisturbed
    assert len(restarts(caplog)) == 4


@pytest.mark.parametrize(
    ("fault", "allreduce"), [(faults.die, "auto"), (faults.freeze, "auto"), (faults.die, "reduce_scatter")]
)
def test_a_worker_lost_mid_tree_is_replaced_and_the_others_stay(fault, allreduce, undisturbed, caplog):
    with db.Workers("processes", count=3, threads=2, heartbeat_timeout=2, allreduce=allreduce) as workers:
        before = workers.group().pids()
        assert faults.train(workers, callbacks=[faults.MidTree(workers, fault)]) == undisturbed
        assert [old == new for old, new in zip(before, workers.group().pids(), strict=True)] == [True, False, True]
    assert len(restarts(caplog)) == 1


def test_the_survivors_take_the_rows_if_no_replacement_starts(rows_file, undisturbed, monkeypatch):
    with db.Workers("processes", count=3, threads=1) as workers:
        group = workers.group()
        monkeypatch.setattr(sys, "executable", "/no/such/python")
        callbacks = [faults.MidTree(workers, faults.die, rounds=(1, 4), rank=0)]
        assert faults.train(workers, rows_file, callbacks=callbacks) == undisturbed
        assert group.size == 1


def test_past_the_bound_on_restarts_training_saves_and_fails_and_can_be_resumed(undisturbed, tmp_path):
    saving = {"save_name": str(tmp_path / "model_%d.ubj"), "save_period": 100}
    with db.Workers("processes", count=2, threads=1, max_restarts=1) as workers:
        callbacks = [faults.MidTree(workers, faults.die, rounds=(1, 3))]
        with pytest.raises(db.ClusterError, match=r"Worker 1 .* was killed.*max_restarts"):
            faults.train(workers, callbacks=callbacks, **saving)
    assert [file.name for file in tmp_path.iterdir()] == ["model_3.ubj"]
    assert faults.train(None, resume=True, **saving) == faults.train(None, save_name=str(tmp_path / "whole.ubj"))


def test_an_objective_that_raises_on_the_workers_is_not_retried(process_workers, tmp_path):
    @db.row_wise
    def objective(margins, rows):
        with (tmp_path / "calls").open("a") as calls:
            calls.write("x")
        raise ArithmeticError("my own fault")

    pids = process_workers.group().pids()
    with pytest.raises(ArithmeticError, match="my own fault") as caught:
        faults.train(process_workers, obj=objective)
    assert "".join(traceback.format_exception(caught.value)).count("in objective") == 1
    assert process_workers.group().pids() == pids
    assert len((tmp_path / "calls").read_text()) == len(pids)


def test_any_error_saves_the_finished_rounds_first(tmp_path):
    class Failing(db.callback.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            return epoch == 4 and 1 / 0

    saving = {"save_name": str(tmp_path / "model_%d.ubj"), "save_period": 100}
    with pytest.raises(ZeroDivisionError):
        faults.train(None, callbacks=[Failing()], **saving)
    assert [file.name for file in tmp_path.iterdir()] == ["model_4.ubj"]
    assert faults.train(None, resume=True, **saving) == faults.train(None, save_name=str(tmp_path / "whole.ubj"))
