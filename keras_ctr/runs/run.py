"""A trained model, with how its rows are made and what it measured."""

import copy
import dataclasses
import html
import json
import os
import shlex
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from keras_ctr import evaluation
from keras_ctr._common import messages
from keras_ctr._common.checks import check_sample_rate, whole_number
from keras_ctr._common.messages import say
from keras_ctr.clicks.updating import FITTING
from keras_ctr.evaluation.results import outcomes_of, paired_table
from keras_ctr.evaluation.scoring import as_prediction, scored_batches
from keras_ctr.evaluation.unknown_values import allowed_columns
from keras_ctr.events.event_rows import LIST, PLACE, EventRows
from keras_ctr.events.recipe import Recipe
from keras_ctr.export.lists import Filters
from keras_ctr.export.live import ExportSettings
from keras_ctr.export.versions import base_folder
from keras_ctr.features import Schema
from keras_ctr.options import MAX_TOP_K, Fitting, Tables
from keras_ctr.recommend.ranker import sources_of
from keras_ctr.retrieval.source import TwoTowerSource
from keras_ctr.runs import tables as run_tables
from keras_ctr.runs.asking import Asking
from keras_ctr.runs.folder import METRICS, REPORT, RunFolder
from keras_ctr.runs.later_rows import later_rows
from keras_ctr.runs.learning import Job, Learned, learn, working
from keras_ctr.runs.publishing import Gate, NotPublishedError, refusal, settings_of
from keras_ctr.runs.reader import RunReader
from keras_ctr.runs.seen_rows import SEEN
from keras_ctr.tables import Source, Table, open_table

_NO_REPORT = "<p>The run was cut short before its report was drawn. Its figures are in metrics.json.</p>"
_SKIPPED_REPORT = "<p>The run was trained without a report. Its figures are in its metrics.</p>"


class Run:
    """What `train` returns and `Run.load` opens. A notebook shows it as its report.

    Attributes:
        model: The Keras model with the best weights, in float32 and not compiled.
        recommender: For an event log with a label, the model whose sources and ranker make the lists. Without
            a label, `model` is that one.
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
        self.recommender: keras.Model | None = None
        self._retriever: keras.Model | None = None
        self.version: int | None = None
        self.tables: dict[str, Source] = {}
        self.origin: dict[str, Any] = {}
        self._exported_with: ExportSettings | None = None
        self._wants_report = True

    @classmethod
    def _of(cls, learned: Learned) -> "Run":
        run = cls(learned.model, learned.recipe, learned.metrics, learned.report)
        run.recommender, run.tables, run.origin = learned.recommender, learned.tables, learned.origin
        return run

    @property
    def retriever(self) -> keras.Model | None:
        """The `TwoTower` among the recommender's sources, if there is one."""
        sources = sources_of(self.recommender or self.model)
        return next((each.retriever for each in sources if isinstance(each, TwoTowerSource)), self._retriever)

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

    def _stored_report(self) -> str:
        return _SKIPPED_REPORT if callable(self._report) and not self._wants_report else self.report

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_report": self._stored_report()}

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Run":
        """Opens a run's folder. No code in it is executed."""
        folder = RunFolder(path)
        recipe, record = folder.read_recipe(), folder.read_record()
        metrics, report = (
            file.read_text("utf-8") if file.exists() else "" for file in map(folder.file, (METRICS, REPORT))
        )
        run = cls(folder.load_model(), recipe, json.loads(metrics or "{}"), report, folder.path)
        run.recommender, run._retriever = map(folder.load_other_model, ("recommender", "retriever"))
        run.tables = folder.open_tables()
        run.version, run.origin = folder.version(), record.get("origin", {})
        run._exported_with = ExportSettings(**record["export"]) if "export" in record else None
        return run

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Writes the run's folder, with an export. An earlier run there is replaced whole or not at all.

        If the folder has a live export, the new one takes over its settings. A run that is not fit to ship,
        or whose export would break the live one's callers, is kept in the folder's `refused/` instead.

        Args:
            path: The folder.
            force: Publish the run whatever speaks against it.

        Raises:
            ValueError: The run was not published. The message says why, and where it is kept.
        """
        with (folder := RunFolder(path)).writing():
            self._write(folder, force)

    def _write(self, folder: RunFolder, force: bool = False) -> Path:
        """Publishes the run in a folder that is held for writing, or else sets it aside there."""
        try:
            return self._publish(folder, force, {})
        except ValueError as error:
            if not folder.has_staged():
                raise
            kept = folder.set_aside(dataclasses.asdict(settings_of(self)))
            folder.finish()
            RunFolder(kept).add_report(self._stored_report())
            command = f"`keras-ctr export {shlex.join([str(kept), '--out', str(folder.serving)])} --force`"
            if isinstance(error, NotPublishedError):
                later = command if messages.on_command_line.get() else "`Run.load` and `save`"
                error.args = (f"{error} The run and its report are kept in {kept}, for {later}.",)
                raise
            raise ValueError(f"{error}\nThe run and its report are kept in {kept}.") from None

    def _publish(
        self,
        folder: RunFolder,
        force: bool,
        asked: Mapping[str, Any],
        restores: int | None = None,
        is_rollback: bool = False,
    ) -> Path:
        """`restores` is the version under which this very run has been live in the folder before."""
        origin = {name: value for name, value in self.origin.items() if name != "restores"}
        origin |= {} if restores is None else {"restores": restores}
        report = _NO_REPORT if callable(self._report) else self._report
        others = {"recommender": self.recommender, "retriever": self._retriever}
        folder.stage(self.model, others, self.tables, self.recipe, self.metrics, report, origin)
        update = {} if restores is not None else self.metrics.get("update", {})
        if update.get("objections") and folder.has_run() and not force:
            raise refusal(self, folder.serving, update["objections"])
        gate = Gate(self, folder.serving, force, asked, restores is not None, bool(update) or is_rollback)
        export = gate.export(origin, lambda: folder.reserve(dataclasses.asdict(gate.settings)))
        self.origin = origin
        self.path, self.version, self._exported_with = folder.path, int(export.name), gate.settings
        folder.finish()
        if report is _NO_REPORT:
            folder.add_report(self._stored_report(), self.version)
        return export

    def _came_from(self, folder: RunFolder) -> bool:
        return self.path is not None and self.path.resolve() == folder.path.resolve() and folder.has_run()

    def _is_in_use(self, folder: RunFolder) -> bool:
        original = self.origin.get("restores", self.version)
        return self._came_from(folder) and original == folder.original_version()

    @classmethod
    def rollback(
        cls, path: str | os.PathLike[str], version: int | None = None, *, force: bool = False
    ) -> "Run":
        """Makes an earlier version of a folder its run again, and exports it with the live one's settings.

        Args:
            path: The run's folder.
            version: The number of that run's export. By default, the one before the current run's.
            force: Go back even to a run whose export has other signatures than the live one.
        """
        with (folder := RunFolder(path)).writing():
            run = cls.load(kept := folder.kept(version))
            run._publish(folder, force, {}, run.origin.get("restores", int(kept.name)), is_rollback=True)
        return cls.load(path)

    def export(
        self,
        base_path: str | os.PathLike[str],
        *,
        candidate_columns: Sequence[str] | None = None,
        negative_sample_rate: float | None = None,
        score: str | None = None,
        tables: Tables | None = None,
        users: bool | None = None,
        force: bool = False,
    ) -> Path:
        """As `ctr.export.save`, with the checks of `Run.save`. A run that recommends adds its lists.

        That export holds each user's latest events, unless `users` is false.
        A setting that is not named stays as in the live version, or as in this run's last export. `score=""`
        drops the score, and `candidate_columns=[]` goes back to the item's columns. Exporting to the
        `serving` of a run's folder saves this run there, so that the two agree.
        """
        asked: dict[str, Any] = {} if score is None else {"score": score or None}
        if users is not None:
            asked["users"] = users
        if tables is not None:
            asked["tables"] = tables
        if candidate_columns is not None:
            is_one = isinstance(candidate_columns, str)
            asked["candidate_columns"] = [candidate_columns] if is_one else list(candidate_columns) or None
        if negative_sample_rate is not None:
            check_sample_rate(negative_sample_rate)
            asked["negative_sample_rate"] = float(negative_sample_rate)
        if folder := RunFolder.serving_from(base := base_folder(base_path)):
            with folder.writing():
                restores = folder.original_version() if self._is_in_use(folder) else None
                return self._publish(folder, force, asked, restores)
        if base.name != "serving" and (owner := RunFolder.holding(base)):
            raise ValueError(f"{base} is a part of the run in {owner.path}. Export to another folder.")
        return Gate(self, base, force, asked).export(self.origin)

    def join(self, tables: Table | Sequence[Table]) -> "Run":
        """This run with newer side tables in place of those that it was trained with."""
        run = copy.copy(self)
        sides = run_tables.open_sides(tables, self.recipe.file_options)
        run.tables = run_tables.newer_sides(self.recipe, self.tables, sides)
        return run

    def predict(
        self,
        table: Table,
        *,
        behavior: Table | None = None,
        earlier: Table | None = None,
        allow_unknown: Collection[str] | bool = False,
    ) -> np.ndarray | pd.DataFrame:
        """Scores a table of the kind that was trained on, in row order, as `ctr.predict` does.

        Args:
            table: The rows. A path is read with the CSV options of the training file.
            behavior: For a run that was trained with one, the log of what users did. Its events join those
                that the run remembers, and one that is in both counts once.
            earlier: For a run on an event log, events that fill the histories beside those it remembers.
                Rows may instead carry their histories, as a request does.
            allow_unknown: As for `ctr.predict`.
        """
        rows = self._reader_of(behavior, allow_unknown).rows(table, earlier, labelled=False)
        if not isinstance(rows, EventRows):
            return evaluation.predict(self.model, rows)
        batches = (
            (batch.cells[PLACE].to_numpy(), scores)
            for batch, _, scores in scored_batches(self.model, rows, [PLACE])
        )
        places, scores = map(np.concatenate, zip(*batches, strict=True))
        return as_prediction(self.model, scores[np.argsort(places)])

    def explain(
        self,
        table: Table,
        *,
        behavior: Table | None = None,
        earlier: Table | None = None,
        average: bool = False,
        allow_unknown: Collection[str] | bool = False,
    ) -> pd.DataFrame:
        """As `ctr.explain`, on the rows that `predict` would score. The other arguments are `predict`'s.

        For lists that `recommend` gave, a line is one of the user's latest items, as `value`. Its
        `contribution` is how far the listed item's logit would fall without it. If the lists were made from
        events, pass those as `earlier`.
        """
        if sources_of(self.recommender or self.model) and (
            self.recipe.negatives or open_table(table).has("rank")
        ):
            return Asking(self, allow_unknown).explain(table, earlier)
        rows = self._reader_of(behavior, allow_unknown).rows(table, earlier, labelled=False)
        lines = evaluation.explain(self.model, rows, average=average)
        if isinstance(rows, EventRows) and not average:
            lines["row"] = rows.places()[lines["row"]]
            lines = lines.sort_values("row", kind="stable", ignore_index=True)
        return lines

    def evaluate(
        self,
        table: Table,
        *,
        group: str | None = None,
        behavior: Table | None = None,
        earlier: Table | None = None,
        by: str | None = None,
        allow_unknown: Collection[str] | bool = False,
    ) -> Any:
        """As `ctr.evaluate`, with the run's labels, weight and user. The other arguments are `predict`'s."""
        recipe, reader = self.recipe, self._reader_of(behavior, allow_unknown)
        rows = reader.rows(table, earlier, labelled=True, extra=list(filter(None, (group, by))))
        return evaluation.evaluate(
            self.model,
            rows,
            label=list(recipe.tasks) if recipe.other_labels else recipe.label,
            group=group or recipe.user,
            request=next((name for name in (LIST, recipe.request) if name and rows.has(name)), None),
            weight=recipe.weight,
            task=recipe.tasks,
            by=by,
        )

    def compare(
        self,
        other: "Run",
        table: Table,
        *,
        behavior: Table | None = None,
        earlier: Table | None = None,
        allow_unknown: Collection[str] | bool = False,
    ) -> pd.DataFrame:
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
        allowed = allowed_columns(allow_unknown, [*self._reader.columns, *other._reader.columns])
        first, second = (run._in_order(table, behavior, earlier, allowed) for run in (self, other))
        return paired_table(first, second, ours.tasks)

    def _in_order(
        self, table: Table, behavior: Table | None, earlier: Table | None, allowed: Sequence[str]
    ) -> Any:
        """Of two runs, each takes the events that it has a use for."""
        recipe = self.recipe
        reader = dataclasses.replace(
            self._reader, allowed=allowed, behavior=behavior if recipe.behavior else None
        )
        takes_earlier = (recipe.histories or recipe.negatives) and not recipe.behavior
        rows = reader.rows(table, earlier if takes_earlier else None, labelled=True, paired=True)
        if not isinstance(rows, EventRows):
            return outcomes_of(self.model, rows, recipe)
        return outcomes_of(self.model, rows, recipe, np.argsort(rows.places(), kind="stable"))

    def recommend(
        self,
        events: Table | None = None,
        *,
        users: Iterable[Any] | None = None,
        k: int = 10,
        where: Mapping[str, Any] | None = None,
        allow: Iterable[Any] | None = None,
        deny: Iterable[Any] | None = None,
        at_most: Mapping[str, int] | None = None,
        catalog: Table | None = None,
        exclude_seen: bool | None = None,
        allow_unknown: Collection[str] | bool = False,
    ) -> pd.DataFrame:
        """The best `k` items for each user, as their next event.

        Args:
            events: What some users have done, beside what the run remembers. Without a user column they are
                one visitor's session, and without a time column they have just happened, in their order.
            users: Ids, in place of `events`. An unknown user gets what is popular now.
            k: The length of each list, up to 500.
            where: For some columns of the catalog, the values of which an item must have one.
            allow: The only items to choose from, such as those in stock.
            deny: Items to leave out, such as those in the cart.
            at_most: For some columns, the most items of a list that may share a value.
            catalog: The items on offer, with their columns. By default, those of training, of `events` and of
                the side table of items.
            exclude_seen: Leave out what the user has had. By default, unless the log has repeats.
            allow_unknown: As for `ctr.predict`.

        Returns:
            The user's column and the item's, both as text, then `rank` from 1 and the model's `score`.
        """
        asking, filters = Asking(self, allow_unknown), Filters(k, where, allow, deny, at_most)
        return asking.recommend(events, users, filters, catalog, exclude_seen)

    def similar(
        self,
        items: Iterable[Any] | None = None,
        *,
        k: int = 10,
        where: Mapping[str, Any] | None = None,
        allow: Iterable[Any] | None = None,
        deny: Iterable[Any] | None = None,
        at_most: Mapping[str, int] | None = None,
    ) -> pd.DataFrame:
        """For each item, or for all, the list of a visitor who has had only that one.

        The other arguments are `recommend`'s.

        Returns:
            The item's column, then `similar`, `rank` and `score`.
        """
        return Asking(self).similar(items, Filters(k, where, allow, deny, at_most))

    def evaluate_top(
        self, table: Table, *, earlier: Table, k: int = 10, allow_unknown: Collection[str] | bool = False
    ) -> pd.DataFrame:
        """Measures the top `k` that follow the `earlier` events against each user's first basket in `table`.

        Returns:
            The `hit_rate`, `precision`, `recall` and `ndcg`, with a row for the model and each baseline.
        """
        return Asking(self, allow_unknown).evaluate(table, earlier, whole_number("k", k, 1, MAX_TOP_K))

    def update(
        self,
        table: Table,
        *,
        behavior: Table | None = None,
        earlier: Table | None = None,
        valid: Table | None = None,
        test: Table | None = None,
        forget_after: int | None = None,
        fitting: Fitting | None = None,
        out: str | os.PathLike[str] | None = None,
        force: bool = False,
        verbose: bool = True,
        allow_unknown: Collection[str] | bool = False,
    ) -> "Run":
        """Returns a run that has gone on learning from new rows. This one stays as it is.

        The new model starts with this one's scores, learns the new values, rates and ranges, and is
        calibrated afresh. `metrics["update"]` says whether it is `accepted`: no worse than this one on the
        held-out rows, and better than guessing.

        Args:
            table: The new rows. Any that the run has been given before are skipped. The latest are held out,
                as `train` does, and the next update learns them.
            behavior: As for `predict`.
            earlier: As for `predict`.
            valid: As for `train`.
            test: As for `train`.
            forget_after: Drop the values that this many updates in a row have not seen.
            fitting: By default, up to five epochs with a patience of one.
            out: A folder to publish it in, as `save` does.
            force: As for `save`.
            verbose: Print progress on standard error.
            allow_unknown: As for `ctr.predict`.
        """
        if forget_after is not None:
            whole_number("forget_after", forget_after)
        fitting, folder = fitting or FITTING, None if out is None else RunFolder(out)
        with working(folder, verbose):
            if folder and self._came_from(folder) and not self._is_in_use(folder) and not force:
                raise ValueError(
                    f"{folder.path} has gone on to version {folder.version()} since this run was opened, "
                    "and the update would undo that. Open the folder again, and update that run."
                )
            tables = {"train": table, "valid": valid, "test": test}
            rows, seen = later_rows(self._reader_of(behavior, allow_unknown), tables, earlier)
            job = Job(fitting, folder, earlier=self, forget_after=forget_after)
            run = Run._of(learn(rows, job, {**self.tables, SEEN: seen}))
            run._exported_with = settings_of(self)
            if folder:
                say(f"\nExported the update to {run._write(folder, force)}.")
        return run

    def _reader_of(self, behavior: Table | None, allow_unknown: Collection[str] | bool) -> RunReader:
        return self._reader.allowing(allow_unknown).with_behavior(behavior)

    @property
    def _reader(self) -> RunReader:
        return RunReader(self.recipe, Schema.from_model(self.model), self.tables)

    def __repr__(self) -> str:
        return f"<Run of {self.metrics.get('model', self.model.name)}: test {self.metrics.get('test')}>"

    def _repr_html_(self) -> str:
        # In a frame, so that the report's styles do not reach the notebook.
        style = "width: 100%; height: 40rem; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.report)}"></iframe>'
