"""A trained model, with how its rows are made and what it measured."""

import html
import json
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_ctr import evaluation, export
from keras_ctr._common.messages import option, say
from keras_ctr.data.recipe import Recipe, as_source, lacks_clicks, make_rows
from keras_ctr.features import Categorical, Schema
from keras_ctr.tables import Files, Source, Table, open_table
from keras_ctr.training.run_folder import METRICS, REPORT, RunFolder


class Run:
    """What `train` returns and `Run.load` opens. A notebook shows it as its report.

    Attributes:
        model: The Keras model with the best weights, in float32 and not compiled.
        metrics: The content of `metrics.json`: the `model`'s name, its `test` and `valid` metrics, and
            under `models` the same for each model that was trained.
        report: The content of `report.html`.
        path: The folder that the run was last saved in or loaded from, if any.
    """

    def __init__(
        self,
        model: keras.Model,
        recipe: Recipe,
        metrics: dict[str, Any],
        report: str,
        path: Path | None = None,
    ) -> None:
        self.model, self.recipe, self.metrics, self.report = model, recipe, metrics, report
        self.path = path

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Run":
        """Opens a run's folder. No code in it is executed."""
        folder = RunFolder(path)
        recipe = folder.read_recipe()
        metrics, report = (
            file.read_text("utf-8") if file.exists() else "" for file in map(folder.file, (METRICS, REPORT))
        )
        return cls(folder.load_model(), recipe, json.loads(metrics or "{}"), report, folder.path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the run's folder, with an export. An earlier run there is replaced whole or not at all."""
        with (folder := RunFolder(path)).writing():
            self._write(folder)

    def _write(self, folder: RunFolder) -> Path:
        folder.stage(self.model, self.recipe, self.metrics, self.report)
        version = self.export(folder.serving)
        folder.publish()
        self.path = folder.path
        return version

    def export(
        self,
        base_path: str | os.PathLike[str],
        *,
        candidate_columns: Sequence[str] | None = None,
        negative_sample_rate: float = 1.0,
    ) -> Path:
        """As `ctr.export.save`. The candidate columns are by default the item's, if the run knows one."""
        schema = Schema.from_model(self.model)
        of_item = [name for name in (self.recipe.item, *self.recipe.item_columns) if name and name in schema]
        return export.save(
            self.model,
            base_path,
            candidate_columns=candidate_columns
            or (of_item if 0 < len(of_item) < len(schema.raw_columns) else None),
            negative_sample_rate=negative_sample_rate,
            task=self.recipe.task,
        )

    def predict(self, table: Table, *, earlier: Table | None = None) -> np.ndarray:
        """Scores a table of the kind that was trained on, in row order.

        Args:
            table: The rows. A path is read with the CSV options of the training file.
            earlier: For a run on an event log, older events that fill the histories.
        """
        return evaluation.predict(self.model, self._rows(table, earlier, labelled=False))

    def evaluate(
        self, table: Table, *, group: str | None = None, earlier: Table | None = None
    ) -> dict[str, float]:
        """As `ctr.evaluate`, with the run's label, weight and user. The other arguments are `predict`'s."""
        recipe, rows = self.recipe, self._rows(table, earlier, labelled=True, extra=[group] if group else [])
        return evaluation.evaluate(
            self.model,
            rows,
            label=recipe.label,
            group=group or recipe.user,
            weight=recipe.weight,
            task=recipe.task,
        )

    def _rows(self, table: Table, earlier: Table | None, labelled: bool, extra: Sequence[str] = ()) -> Source:
        recipe, source = self.recipe, open_like(table, self.recipe.file_options)
        if not recipe.is_event_log:
            if earlier is not None:
                raise ValueError(f"{option('earlier')} fills histories, but this run has none. Drop it.")
            return source
        if earlier is None and recipe.histories:
            if not labelled and lacks_clicks(recipe, source):
                warnings.warn(
                    f"{source.name} has no column {recipe.label!r}, so every history of clicks is empty. "
                    f"Pass the log of past events with {option('earlier')}.",
                    stacklevel=3,
                )
            else:
                say(f"Histories come from {source.name} alone. {option('earlier')} adds older events.")
        before = None if earlier is None else open_like(earlier, recipe.file_options)
        columns = {**dict.fromkeys(extra, Categorical()), **Schema.from_model(self.model)}
        return as_source(make_rows(recipe, columns, [source], earlier=before, labelled=labelled), source)

    def __repr__(self) -> str:
        return f"<Run of {self.metrics.get('model', self.model.name)}: test {self.metrics.get('test')}>"

    def _repr_html_(self) -> str:
        # In a frame, so that the report's styles do not reach the notebook.
        style = "width: 100%; height: 40rem; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.report)}"></iframe>'


def open_like(table: Any, file_options: dict[str, Any]) -> Source:
    """Opens a table, and paths with these options of `Files`."""
    is_path = isinstance(table, str | os.PathLike | list | tuple)
    return Files(table, **file_options) if is_path and file_options else open_table(table)
