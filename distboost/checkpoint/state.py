"""What a checkpoint holds besides the model and its history, and whether a run may resume from it."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from distboost.data.schema import Schema
from distboost.errors import CheckpointError
from distboost.model.model import OWN_PREFIX, Model
from distboost.params import Params
from distboost.storage import files

ATTRIBUTE = OWN_PREFIX + "checkpoint"
VERSION = 1

_MAX_LISTED_CHANGES = 5


@dataclass(frozen=True)
class RunConfig:
    """Everything besides the data that determines the model. A checkpoint stores it under the key "recipe"."""

    params: dict[str, Any]  # as passed to `train`; a schedule may since have changed the model's own
    base_model: str | None  # a hash of `xgb_model`
    feature_weights: str | None  # likewise
    evals: list[str]
    custom_objective: bool
    custom_metric: bool

    def changes_to(self, now: "RunConfig") -> Iterator[str]:
        old, new = Params.parse(self.params, warn=False), Params.parse(now.params, warn=False)
        for name in sorted(self.params.keys() | now.params.keys()):
            if getattr(old, name) != getattr(new, name):
                yield f"{name} was {getattr(old, name)} and is now {getattr(new, name)}"
        if self.evals != now.evals:
            yield f"the evaluation sets were {self.evals} and are now {now.evals}"
        for name, before, after in (
            ("xgb_model", self.base_model, now.base_model),
            ("feature_weights", self.feature_weights, now.feature_weights),
            ("the custom objective", self.custom_objective, now.custom_objective),
            ("the custom metric", self.custom_metric, now.custom_metric),
        ):
            if before != after:
                yield f"{name} has {'changed' if before and after else 'been left out' if before else 'been added'}"


@dataclass(frozen=True)
class RunState:
    config: RunConfig
    first_round: int  # the rounds that the run began with
    rows: int
    fingerprints: dict[str, str]  # of the training rows (under "") and of each evaluation set
    callbacks: dict[str, Any]
    # For the sets that are Delta tables, under the keys of `fingerprints`: the table's id and the version that is read.
    table_versions: dict[str, Any] = field(default_factory=dict)
    start_scores: dict[str, dict[str, float]] = field(default_factory=dict)  # of `xgb_model`, by set and metric

    def store(self, model: Model) -> None:
        fields = vars(self) | {"version": VERSION}
        for name in ("table_versions", "start_scores"):
            if not fields[name]:
                del fields[name]  # so that releases that do not know it can resume
        fields["recipe"] = vars(fields.pop("config"))
        try:
            model.attributes[ATTRIBUTE] = json.dumps(fields, sort_keys=True, separators=(",", ":"))
        except TypeError as error:
            raise CheckpointError(f"A callback's get_state() must return what JSON can hold: {error}.") from None


class Checkpoint(NamedTuple):
    path: str
    model: Model
    state: RunState

    @staticmethod
    def from_model(path: str, model: Model) -> "Checkpoint":
        """Moves the run's state out of the model's attributes, which leaves the model as it was during training."""
        fields = json.loads(model.attributes.pop(ATTRIBUTE))
        if (version := fields.pop("version")) != VERSION:
            raise CheckpointError(
                f"{files.redacted(path)} has checkpoint version {version}, but this distboost resumes from version "
                f"{VERSION}. Upgrade distboost, or pass the file as xgb_model."
            )
        return Checkpoint(path, model, RunState(RunConfig(**fields.pop("recipe")), **fields))

    def check_config(self, config: RunConfig, given: Mapping[str, Any], rounds: int) -> None:
        """`given` has the parameters that the caller set. Those may now name what was inferred from the labels."""
        before = self.state.config
        inferred = {name: getattr(self.model.params, name) for name in ("objective", "num_class") if given.get(name)}
        if "objective" not in given and before.params["objective"] != config.params["objective"]:
            self._refuse([f"objective was {self.model.params.objective} and has been left out"])
        self._refuse(list(replace(before, params=before.params | inferred).changes_to(config)))
        if (done := self.model.rounds - self.state.first_round) > rounds:
            raise CheckpointError(
                f"Cannot resume from {files.redacted(self.path)}: it has {done:,} rounds of this run, more than the "
                f"{rounds:,} asked for. Ask for at least that many, or use another save_name."
            )

    def check_features(self, now: Schema) -> None:
        """`now` is the schema that a new run would infer. Reading with the model's schema would miss a new column."""
        trained = self.model.schema
        before, after = _features(trained), _features(now)
        if trained.format_1:  # it inferred some columns' kinds in another way, and they are read as it did
            after = {name: before.get(name, kind) for name, kind in after.items()}
        changes = [f"the feature {name!r} is new" for name in after if name not in before]
        for name, kind in before.items():
            if after.get(name) != kind:
                changes.append(f"the {kind} feature {name!r} is {'now ' + after[name] if name in after else 'gone'}")
        self._refuse(changes[:_MAX_LISTED_CHANGES])

    def upgraded(self, now: Schema) -> "Checkpoint":
        """With what earlier releases did not record, so that the final model equals that of an uninterrupted run."""
        trained, model = self.model.schema, self.model.copy()
        if list(_features(trained).items()) == list(_features(now).items()):
            model.schema = replace(trained, feature_types=now.feature_types)
        if trained.format_1 and trained.categories == now.categories and not (now.value_coded or now.category_types):
            model.schema = replace(model.schema, format_1=False, time_kinds=now.time_kinds)
        return self._replace(model=model)

    def check_data(self, fingerprints: dict[str, str], rows: int) -> None:
        changes = []
        for name, fingerprint in self.state.fingerprints.items():
            if fingerprints[name] != fingerprint:
                what = f"the evaluation set {name!r}" if name else "the training data"
                size = f" from {self.state.rows:,} to {rows:,} rows" if not name and rows != self.state.rows else ""
                changes.append(f"{what} has changed{size}")
        self._refuse(changes)

    def _refuse(self, changes: list[str]) -> None:
        if changes:
            raise CheckpointError(
                f"Cannot resume from {files.redacted(self.path)}: {'; '.join(changes)}. Undo that, start afresh with "
                "overwrite=True (--overwrite), or build on the checkpoint with xgb_model and another save_name."
            )


def _features(schema: Schema) -> dict[str, str]:
    features = range(schema.feature_count)
    return {schema.name(index): "categorical" if schema.is_categorical(index) else "numeric" for index in features}
