"""From parts to their contents: the kind of each column, the dictionaries, and the pieces that decode the rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from distboost.data.block import Pieces
from distboost.data.faults import Faults
from distboost.data.labels import needs_classes, settle_classes
from distboost.data.limits import check_shape
from distboost.data.queries import Runs
from distboost.data.request import ROLE_KEYWORDS, Request, quoted
from distboost.data.resolution import check_resolution, may_be_coarse
from distboost.data.schema import Category, Schema
from distboost.data.sources.base import Column, Contents, Piece, Scan
from distboost.data.sources.positional import missing_marker
from distboost.data.tabular import categories
from distboost.data.tabular.decoder import Decoder, TablePiece
from distboost.data.tabular.kinds import Kinds
from distboost.data.tabular.layout import Columns, assign_roles
from distboost.data.tabular.part import Kind, Part
from distboost.data.tabular.scanning import Bounds, Census, Findings
from distboost.data.tabular.values import Coder, Tally, plain_name
from distboost.errors import DataError

# Parts are surveyed in growing waves: a refusal comes after the first few, and their findings never pile up.
_FIRST_WAVE, _LARGEST_WAVE = 16, 1024


def survey_parts(parts: Sequence[Part], request: Request, scan: Scan) -> Contents:
    return _Survey(parts, request, scan).contents()


class _Survey:
    def __init__(self, parts: Sequence[Part], request: Request, scan: Scan) -> None:
        self.parts, self.request, self.scan = list(parts), request, scan
        self.columns = Columns([part.header for part in parts if part.rows != 0] or [parts[0].header])
        self.layout = assign_roles(self.columns, request)
        check_shape(0, len(self.layout.features))
        self.kinds = Kinds(self.columns, self.layout, request, parts, scan)
        self.tallies = {name: Tally() for name in self.kinds.coded}
        self.faults = Faults()
        self.queries: list[Runs] = []

    def contents(self) -> Contents:
        self._take_census()
        for name in list(self.tallies):
            self._settle_kind(name)
        schema = self._schema()
        decoder = self._decoder(schema)
        pieces: list[Piece] = [TablePiece(part, decoder) for part in self.parts]
        self.faults.refuse(Pieces(pieces).locate)
        if self.request.training and self.request.labelled:
            self._check_resolution()
        roles, features = self.layout.roles, self.layout.features
        unseen = {name: tally.rows for name, tally in self.tallies.items() if tally.rows and name in features}
        return Contents(
            pieces,
            schema,
            entries=sum(piece.rows for piece in pieces) * len(features),
            targets={role: len(names) for role, names in roles.items()},
            queries=Runs.concatenate(self.queries) if "query" in roles else None,
            columns=self._described(decoder),
            unseen={} if self.request.training else unseen,
        )

    def _take_census(self) -> None:
        done, rows, wave = 0, 0, _FIRST_WAVE
        while done < len(self.parts):
            known = {name: Coder.of(self.kinds.coded[name]) for name in self.tallies}
            census = Census(known, self.layout.roles, self.layout.has_label, self.request.files)
            parts = self.parts[done : done + wave]
            if census.idle and all(part.rows is not None for part in self.parts):
                return
            for part, found in zip(parts, self.scan(census, parts), strict=True):
                self.parts[done] = part.measured(found.sizes)
                self._include(found, rows)
                done, rows = done + 1, rows + sum(found.sizes)
            for name in [name for name, tally in self.tallies.items() if tally.overflowed]:
                self._settle_kind(name)
            wave = min(4 * wave, _LARGEST_WAVE)

    def _include(self, found: Findings, first_row: int) -> None:
        for name, tally in found.tallies.items():
            self.tallies[name].include(tally)
        self.faults.include(found.faults, first_row)
        if found.queries is not None:
            self.queries.append(found.queries)

    def _settle_kind(self, name: str) -> None:
        """Stop treating a column as names if it turns out to hold numbers, and refuse names that cannot be used."""
        tally, request = self.tallies[name], self.request
        if name in self.kinds.undecided:
            if categories.all_numbers(tally, request.files):
                del self.tallies[name]
                return
            if categories.mostly_numbers(tally):
                self.scan(Bounds((name,), None, request.files), self.parts)  # raises, with the line of the odd cell
                raise DataError(f"Column {quoted(name)} mixes numbers, dates and booleans. Keep it to one of these.")
        if request.training:
            categories.check_count(name, len(tally.counts) + len(self.kinds.coded[name]))
        if name in self.layout.features and name not in self.layout.categorical and request.reference is None:
            if not request.enable_categorical:
                raise DataError(f"Column {quoted(name)} holds categories, but enable_categorical is False.")
            if not self.kinds.declared(name):
                categories.check_undeclared(name, tally)

    def _schema(self) -> Schema:
        request, layout = self.request, self.layout
        coded = {index: name for index, name in enumerate(layout.features) if name in self.tallies}
        dictionaries = {index: self._dictionary(name) for index, name in coded.items()} if request.training else {}
        classes = self._classes()
        if request.reference is not None:
            return replace(request.reference, categories=request.reference.categories | dictionaries)
        types = list(request.feature_types or ["float"] * len(layout.features))
        for index, name in coded.items():
            if request.feature_types and types[index] != "c":
                raise DataError(
                    f"Column {quoted(name)} holds categories, but feature_types has {types[index]!r} for it."
                )
            types[index] = "c"
        return Schema(
            feature_count=len(layout.features),
            feature_names=layout.feature_names,
            feature_types=tuple(types) if layout.feature_names or "c" in types else request.feature_types,
            categories=dictionaries,
            label_names=layout.roles.get("label"),
            class_names=classes,
            margin_names=layout.roles.get("base_margin"),
            query_names=layout.roles.get("query"),
        )

    def _dictionary(self, name: str) -> tuple[Category, ...]:
        text = self.kinds.kind[name] is Kind.TEXT
        return categories.new_categories(self.tallies[name], self.kinds.coded[name], text=text)

    def _classes(self) -> tuple[str, ...] | None:
        label = self.layout.roles.get("label", ())
        named = [name for name in label if name in self.tallies]
        if not named:
            return None
        if len(label) > 1:
            raise DataError(f"Only a label of one column can hold the names of classes, as {quoted(named[0])} does.")
        found = list(self.tallies[named[0]].counts)
        if needs_classes(self.request) and self.kinds.kind[named[0]] is not Kind.TEXT:
            found = [plain_name(name) for name in found]
        return settle_classes(found, self.request)

    def _decoder(self, schema: Schema) -> Decoder:
        layout = self.layout
        coders = {
            name: Coder.of(schema.categories[i]) for i, name in enumerate(layout.features) if name in self.tallies
        }
        for name in layout.roles.get("label", ()):
            if name in self.tallies and schema.class_names is not None:
                coders[name] = Coder.of(schema.class_names)
        return Decoder(
            features=layout.features,
            roles={role: names for role, names in layout.roles.items() if role != "query"},
            coders=coders,
            carried=pa.schema({name: self.kinds.common_type(name) for name in layout.carried}),
            skips_empty_rows=layout.has_label,
            missing=missing_marker(self.request),
            options=self.request.files,
        )

    def _check_resolution(self) -> None:
        """The first batch clears nearly every column. Only the others are read whole."""
        names = tuple(name for name in self.layout.features if name not in self.tallies and self.kinds.is_wide(name))
        first = next((part for part in self.parts if part.rows), None)
        if not names or first is None:
            return
        bounds = Bounds(names, self.request.missing, self.request.files)
        suspect = may_be_coarse(*self.scan(replace(bounds, batches=1), [first])[0])
        if suspect.any():
            names = tuple(name for name, marked in zip(names, suspect, strict=True) if marked)
            found = np.stack(self.scan(replace(bounds, columns=names), self.parts))
            for name, low, high in zip(names, np.fmin.reduce(found[:, 0]), np.fmax.reduce(found[:, 1]), strict=True):
                check_resolution(name, low, high)

    def _described(self, decoder: Decoder) -> list[Column]:
        roles = dict.fromkeys(self.layout.features, "feature")
        roles |= {name: ROLE_KEYWORDS[role] for role, names in self.layout.roles.items() for name in names}
        described, query = [], self.layout.roles.get("query", ())
        for name in self.columns.fields:
            role = roles.get(name, "dropped")
            kind = self.kinds.in_words(name, as_number=name in roles and name not in query)
            if name in decoder.coders:
                kind = f"{len(decoder.coders[name].codes):,} {'categories' if role == 'feature' else 'classes'}"
            described.append(Column(name, role, kind))
        return described
