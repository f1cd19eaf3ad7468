"""A trained model, with how its rows are made and what it measured."""

import copy
import dataclasses
import html
import json
import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from keras_ctr import evaluation
from keras_ctr._common import messages
from keras_ctr._common.checks import whole_number
from keras_ctr._common.messages import option, options, say
from keras_ctr.data.event_rows import PLACE, EventRows
from keras_ctr.data.recipe import Recipe
from keras_ctr.data.timeline import EARLIER, Timeline
from keras_ctr.evaluation.results import outcomes_of, paired_table
from keras_ctr.evaluation.scoring import as_prediction, scored_batches
from keras_ctr.export.records import fingerprint, remembered_rate
from keras_ctr.export.saving import save_with
from keras_ctr.features import Schema
from keras_ctr.recommending.measuring import NextBaskets
from keras_ctr.tables import Source, Table, open_table
from keras_ctr.training import run_tables, updating
from keras_ctr.training.options import MAX_TOP_K, Fitting
from keras_ctr.training.ranking import item_columns_of, measure_top, shortlister
from keras_ctr.training.run_folder import METRICS, REPORT, RunFolder
from keras_ctr.training.run_reader import RunReader
from keras_ctr.training.run_tables import CATALOG, IDLE, merged_catalog
from keras_ctr.training.top_lists import top_lists


class Run:
    """What `train` returns and `Run.load` opens. A notebook shows it as its report.

    Attributes:
        model: The Keras model with the best weights, in float32 and not compiled.
        retriever: For an event log with a large catalog, the `TwoTower` that shortlists items.
        metrics: The content of `metrics.json`: the `model`'s name, its `test` and `valid` metrics, and
            under `models` the same for each model that was trained.
        path: The folder that the run was last saved in or loaded from, if any.
        version: The number of its export there.
    """

    def __init__(
        self,
        model: keras.Model,
        recipe: Recipe,
        metrics: dict[str, Any],
        report: str | Callable[[], str],
        path: Path | None = None,
    ) -> None:
        self.model, self.recipe, self.metrics, self._report = model, recipe, metrics, report
        self.path = path
        self.retriever: keras.Model | None = None
        self.version: int | None = None
        self.tables: dict[str, Source] = {}
        self.origin: dict[str, Any] = {}

    @property
    def report(self) -> str:
        """The content of `report.html`. It is drawn when first needed."""
        if callable(self._report):
            try:
                self._report = self._report()
            except Exception as error:  # No fault in a plot is worth a trained model.
                sentence = f"The report could not be drawn ({error!r}). The model and its metrics are whole."
                self._report = f"<p>{html.escape(sentence)}</p>"
                warnings.warn(sentence, stacklevel=2)
        return self._report

    @report.setter
    def report(self, text: str) -> None:
        self._report = text

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_report": self.report}

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Run":
        """Opens a run's folder. No code in it is executed."""
        folder = RunFolder(path)
        recipe, record = folder.read_recipe(), folder.read_record()
        metrics, report = (
            file.read_text("utf-8") if file.exists() else "" for file in map(folder.file, (METRICS, REPORT))
        )
        run = cls(folder.load_model(), recipe, json.loads(metrics or "{}"), report, folder.path)
        run.retriever, run.tables = folder.load_retriever(), folder.open_tables()
        run.version, run.origin = folder.version(), record.get("origin", {})
        return run

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Writes the run's folder, with an export. An earlier run there is replaced whole or not at all.

        An update that was judged worse than its parent is refused, unless `force` is true.
        """
        with (folder := RunFolder(path)).writing():
            self._write(folder, force)

    def _write(self, folder: RunFolder, force: bool = False) -> Path:
        if not force and (objections := self.metrics.get("update", {}).get("objections")):
            raise ValueError(
                f"The update is not published, and {folder.path} is as it was. {' '.join(objections)}\n"
                f"{option('force', True)} publishes it all the same."
            )
        folder.stage(self.model, self.retriever, self.tables, self.metrics, self.report)
        export = self.export(folder.serving)
        folder.publish(self.recipe, int(export.name), self.origin)
        self.path, self.version = folder.path, int(export.name)
        return export

    @classmethod
    def rollback(cls, path: str | os.PathLike[str], version: int | None = None) -> "Run":
        """Makes an earlier version of a folder its run again, and exports it as the newest.

        Args:
            path: The run's folder.
            version: The number of that run's export. By default, the one before the current run's.
        """
        with (folder := RunFolder(path)).writing():
            run = cls.load(folder.kept(version))
            run.origin, run.path = {"restores": run.version, **run.origin}, folder.path
            run._write(folder, force=True)
        return cls.load(path)

    def export(
        self,
        base_path: str | os.PathLike[str],
        *,
        candidate_columns: Sequence[str] | None = None,
        negative_sample_rate: float | None = None,
        score: str | None = None,
    ) -> Path:
        """As `ctr.export.save`. The candidate columns are by default the item's, if the run knows one.

        A run that recommends adds the signature `recommend`, with its catalog.
        """
        own = item_columns_of(self.recipe, Schema.from_model(self.model))
        recommend = None
        if CATALOG in self.tables and set(candidate_columns or own) == set(own):
            k = self.metrics.get("top_k", {}).get(self.metrics["model"], {}).get("k", 10)
            lister = shortlister(self.model, self.retriever, self.recipe, self.tables[CATALOG], k)
            recommend = partial(lister.signature, k=k)
        if negative_sample_rate is None and self.path:
            negative_sample_rate = remembered_rate(fingerprint(self.model), RunFolder(self.path).serving)
        origin = {**self.origin, "metrics": self.metrics.get("test")}
        columns = candidate_columns or own or None
        return save_with(
            self.model,
            base_path,
            columns,
            None,
            negative_sample_rate,
            self.recipe.task,
            score,
            recommend,
            origin,
        )

    def join(self, tables: Table | Sequence[Table]) -> "Run":
        """This run with newer side tables in place of those that it was trained with."""
        run = copy.copy(self)
        sides = run_tables.open_sides(tables, self.recipe.file_options)
        run.tables = run_tables.newer_sides(self.recipe, self.tables, sides)
        return run

    def predict(self, table: Table, *, earlier: Table | None = None) -> np.ndarray | pd.DataFrame:
        """Scores a table of the kind that was trained on, in row order, as `ctr.predict` does.

        Args:
            table: The rows. A path is read with the CSV options of the training file.
            earlier: For a run on an event log, older events that fill the histories.
        """
        rows = self._reader.rows(table, earlier, labelled=False)
        if not isinstance(rows, EventRows):
            return evaluation.predict(self.model, rows)
        batches = (
            (batch.cells[PLACE].to_numpy(), scores)
            for batch, _, scores in scored_batches(self.model, rows, [PLACE])
        )
        places, scores = map(np.concatenate, zip(*batches, strict=True))
        return as_prediction(self.model, scores[np.argsort(places)])

    def evaluate(
        self, table: Table, *, group: str | None = None, earlier: Table | None = None, by: str | None = None
    ) -> Any:
        """As `ctr.evaluate`, with the run's labels, weight and user. The other arguments are `predict`'s."""
        recipe, rows = (
            self.recipe,
            self._reader.rows(table, earlier, labelled=True, extra=list(filter(None, (group, by)))),
        )
        return evaluation.evaluate(
            self.model,
            rows,
            label=list(recipe.tasks) if recipe.other_labels else recipe.label,
            group=group or recipe.user,
            weight=recipe.weight,
            task=recipe.tasks,
            by=by,
        )

    def compare(self, other: "Run", table: Table, *, earlier: Table | None = None) -> pd.DataFrame:
        """How much better `other` is on the same rows.

        Returns:
            A row for each label's AUC and log loss, or RMSE: this run's figure as `first`, the other's as
            `second`, and their `difference`, with a paired 95% interval from `low` to `high`.
        """
        ours, theirs = self.recipe, other.recipe
        if (ours.tasks, ours.negatives) != (theirs.tasks, theirs.negatives):
            raise ValueError(
                f"The runs predict {ours.tasks} and {theirs.tasks}, with {ours.negatives} and "
                f"{theirs.negatives} sampled negative(s), so their figures do not compare."
            )
        other = copy.copy(other)  # It draws the same negatives, and weighs rows alike.
        other.recipe = dataclasses.replace(theirs, seed=ours.seed, repeats=ours.repeats, weight=ours.weight)
        return paired_table(self._in_order(table, earlier), other._in_order(table, earlier), ours.tasks)

    def _in_order(self, table: Table, earlier: Table | None) -> Any:
        rows = self._reader.rows(table, earlier if self.recipe.is_event_log else None, labelled=True)
        if not isinstance(rows, EventRows):
            return outcomes_of(self.model, rows, self.recipe)
        places = np.concatenate([batch.cells[PLACE].to_numpy() for batch in rows.batches([PLACE])])
        return outcomes_of(self.model, rows, self.recipe, np.argsort(places, kind="stable"))

    def recommend(
        self, events: Table, *, k: int = 10, catalog: Table | None = None, exclude_seen: bool | None = None
    ) -> pd.DataFrame:
        """The best `k` items for each user of a log, as their next event.

        Args:
            events: What the users have done so far, in a table like the one that was trained on.
            k: The length of each list.
            catalog: The items on offer, with their columns. By default, those of training and of `events`.
            exclude_seen: Leave out what is in the user's history. By default, unless the log has repeats.

        Returns:
            The user's column and the item's, both as text, then `rank` from 1 and the model's `score`.
        """
        self._check_recommends(k)
        timeline, items = self._reader.past(self._reader.open(events))
        items = items if catalog is None else self._reader.open(catalog)
        return top_lists(
            shortlister(self.model, self.retriever, self.recipe, items, k, exclude_seen), timeline, k
        )

    def evaluate_top(self, table: Table, *, earlier: Table, k: int = 10) -> pd.DataFrame:
        """Measures the top `k` that follow the `earlier` events against each user's first basket in `table`.

        Returns:
            The `hit_rate`, `precision`, `recall` and `ndcg`, with a row for the model and each baseline.
        """
        self._check_recommends(k)
        schema, before = Schema.from_model(self.model), self._reader.open(earlier)
        timeline = Timeline(self.recipe, schema, [self._reader.open(table)], earlier=before)
        logs = np.concatenate([stretch.logs for stretch in timeline.stretches()])
        lister = shortlister(self.model, self.retriever, self.recipe, self._reader.past(before)[1], k)
        top = measure_top(self.metrics["model"], lister, NextBaskets(timeline, logs == 0), logs == EARLIER, k)
        if not top:
            raise ValueError(f"No user of {timeline.name} has earlier events in {before.name}.")
        return pd.DataFrame.from_dict(top, orient="index")

    def update(
        self,
        table: Table,
        *,
        earlier: Table | None = None,
        valid: Table | None = None,
        test: Table | None = None,
        forget_after: int | None = None,
        fitting: Fitting | None = None,
        out: str | os.PathLike[str] | None = None,
        force: bool = False,
        verbose: bool = True,
    ) -> "Run":
        """Returns a run that has gone on learning from new rows. This one stays as it is.

        The new model starts with this one's scores, learns the new values, rates and ranges, and is
        calibrated afresh. `metrics["update"]` says whether it is `accepted`: no worse than this one on the
        held-out rows, and better than guessing.

        Args:
            table: The new rows. The latest are held out, as `train` does.
            earlier: For a run on an event log, older events that fill the histories.
            valid: As for `train`.
            test: As for `train`.
            forget_after: Drop the values that this many updates in a row have not seen.
            fitting: By default, up to five epochs with a patience of one.
            out: A folder to publish it in, as `save` does.
            force: As for `save`.
            verbose: Print progress on standard error.
        """
        if forget_after is not None:
            whole_number("forget_after", forget_after)
        fitting, folder = fitting or updating.FITTING, None if out is None else RunFolder(out)
        with ExitStack() as stack:
            stack.callback(messages.verbose.reset, messages.verbose.set(verbose))
            if folder:
                stack.enter_context(folder.writing())
            rows = {"train": table, "valid": valid, "test": test}
            given = {name: self._reader.open(each) for name, each in rows.items() if each is not None}
            before, idle = (
                self._reader.earlier(earlier, given["train"]),
                updating.read_idle(self.tables.get(IDLE)),
            )
            done = updating.update(
                self.model, self.retriever, self.recipe, given, before, idle, forget_after, fitting
            )
            run = Run(done.model, self.recipe, done.metrics, done.report)
            run.retriever, run.tables = done.retriever, dict(self.tables)
            run.origin = updating.origin_of(done.prepared, fitting, self.version)
            if done.idle:
                run.tables[IDLE] = open_table(updating.idle_table(done.idle))
            if CATALOG in run.tables and done.prepared.events:
                catalog = merged_catalog(run.tables[CATALOG], done.prepared.events.timeline.catalog)
                run.tables[CATALOG] = open_table(catalog)
            if folder:
                say(f"\nExported the update to {run._write(folder, force)}.")
        return run

    def _check_recommends(self, k: int) -> None:
        whole_number("k", k, 1, MAX_TOP_K)
        if CATALOG not in self.tables:
            raise ValueError(
                "This run has no catalog to recommend from. Train on an event log with one label at most, "
                f"with {options('user', 'item', 'time')}."
            )

    @property
    def _reader(self) -> RunReader:
        return RunReader(self.recipe, Schema.from_model(self.model), self.tables)

    def __repr__(self) -> str:
        return f"<Run of {self.metrics.get('model', self.model.name)}: test {self.metrics.get('test')}>"

    def _repr_html_(self) -> str:
        # In a frame, so that the report's styles do not reach the notebook.
        style = "width: 100%; height: 40rem; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.report)}"></iframe>'
