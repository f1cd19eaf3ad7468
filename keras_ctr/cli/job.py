"""One run, from files to a published folder."""

import contextlib
import dataclasses
import importlib.util

import keras
import numpy as np

from keras_ctr import __version__, export
from keras_ctr.cli.checkpoint import Progress
from keras_ctr.cli.console import print_table, say
from keras_ctr.cli.fitting import Trainer
from keras_ctr.cli.hardware import Devices, choose_precision
from keras_ctr.cli.model_zoo import arguments_for, default_batch_size
from keras_ctr.cli.preparation import Prepared, prepare
from keras_ctr.cli.report import render_report
from keras_ctr.cli.results import Result, merit, results_table
from keras_ctr.cli.run_folder import REPORT, RunFolder
from keras_ctr.cli.serving import candidate_columns
from keras_ctr.cli.settings import DataSettings, FitSettings, RunSettings
from keras_ctr.data import make_dataset
from keras_ctr.evaluation import explain
from keras_ctr.evaluation.comparison import paired_intervals
from keras_ctr.evaluation.metrics import collect_outcomes, summarize
from keras_ctr.evaluation.tracing import has_attention
from keras_ctr.features.encodings import digest

_ROWS_TO_EXPLAIN = 2_000
_EVENTS_IN_EXAMPLE = 12


def run_job(data: DataSettings, fit: FitSettings, run: RunSettings) -> Prepared:
    devices, folder = Devices(run.strategy), RunFolder(run.out)
    for name in fit.models:
        arguments_for(name, fit)
    if run.tensorboard and importlib.util.find_spec("tensorboard") is None:
        raise ValueError("--tensorboard needs TensorBoard. Install it with `pip install tensorboard`.")
    if devices.is_chief:
        folder.check_writable()
    prepared = prepare(data, fit)
    trainer = _trainer(prepared, fit, devices)
    with folder.writing() if devices.is_chief else contextlib.nullcontext():
        key = _checkpoint_key(prepared, fit)
        _announce_start(folder, key, run.resume)
        results: list[Result] = []
        for name in fit.models:
            checkpoint = folder.unfinished / f"{key}-{name}.npz"
            model, progress = trainer.train(
                name, checkpoint, run.resume, folder.tensorboard if run.tensorboard else None
            )
            if devices.is_chief:
                results.append(_measure(name, model, progress, prepared))
                if _winner(results) is results[-1]:
                    best_model = model
        if devices.is_chief:
            _publish(folder, best_model, results, prepared)
    return prepared


def _trainer(prepared: Prepared, fit: FitSettings, devices: Devices) -> Trainer:
    recipe, train = prepared.recipe, prepared.parts["train"]
    batch_size = fit.batch_size or default_batch_size(train.rows)
    dataset = make_dataset(
        train.source,
        prepared.schema,
        label=recipe.label,
        weight=recipe.weight,
        task=recipe.task,
        batch_size=batch_size,
        shuffle=True,
        seed=fit.seed,
    )
    replicas = f" on {devices.replicas} replicas" if devices.replicas > 1 else ""
    say(f"Training in {choose_precision(fit.precision)}{replicas}, with batches of {batch_size:,}.")
    return Trainer(recipe, prepared.schema, dataset, prepared.parts["valid"].source, fit, devices)


def _checkpoint_key(prepared: Prepared, fit: FitSettings) -> str:
    """Differs between runs whose checkpoints must not be mixed. How long to go on may change."""
    settings = dataclasses.replace(fit, epochs=0, patience=0)
    inputs = [prepared.schema.input_name(column) for column in prepared.schema]
    counts = [(part.rows, part.clicks) for part in prepared.parts.values()]
    return digest(
        repr([__version__, settings, choose_precision(fit.precision), prepared.recipe, inputs, counts])
    )[:12]


def _announce_start(folder: RunFolder, key: str, resume: bool) -> None:
    checkpoints = [path.name for path in folder.unfinished.glob("*.npz")]
    resumable = any(name.startswith(key) for name in checkpoints)
    if resume and checkpoints and not resumable:
        raise ValueError(
            f"The interrupted run in {folder.path} had other data, options or another keras-ctr release. "
            "Repeat its command exactly to resume it, or drop --resume to start anew."
        )
    if resume and not checkpoints:
        say(f"There is no interrupted run in {folder.path}. Starting from the beginning.")
    if resumable and not resume:
        say(f"Starting anew, though {folder.path} holds this run interrupted. --resume would go on with it.")


def _measure(name: str, model: keras.Model, progress: Progress, prepared: Prepared) -> Result:
    recipe = prepared.recipe
    valid, test = (
        collect_outcomes(
            model, prepared.parts[part].source, label=recipe.label, group=recipe.user, weight=recipe.weight
        )
        for part in ("valid", "test")
    )
    result = Result(
        name=name,
        valid=summarize(valid, recipe.task),
        test=summarize(test, recipe.task),
        parameters=model.count_params(),
        seconds=progress.seconds,
        best_epoch=progress.best_epoch,
        epochs=progress.epochs,
        outcomes=test,
    )
    if has_attention(model):
        every = -(-len(test.labels) // _ROWS_TO_EXPLAIN)
        sample = (
            prepared.parts["test"].source.subset(lambda rows: rows % every == 0).to_frame(prepared.schema)
        )
        result.attention = explain(model, sample, average=True)
        if (result.attention["kind"] == "history").any():
            # A row that the model likes, with enough events to be worth a picture.
            lines = explain(model, sample.iloc[np.argsort(-test.scores[::every])[:100]])
            lines = lines[lines["layer"] == lines["layer"].iloc[0]] if len(lines) else lines
            events = lines.groupby("row").size().clip(upper=_EVENTS_IN_EXAMPLE)
            result.example = lines[lines["row"] == events.idxmax()] if len(events) else None
    return result


def _winner(results: list[Result]) -> Result:
    return max(results, key=lambda result: merit(result.valid))


def _publish(folder: RunFolder, model: keras.Model, results: list[Result], prepared: Prepared) -> None:
    recipe, winner = prepared.recipe, _winner(results)
    intervals = paired_intervals(
        {result.name: result.outcomes for result in results}, recipe.task, recipe.seed
    )
    for result in results[1:]:
        result.gain, result.gain_interval = (
            merit(result.test) - merit(results[0].test),
            intervals[result.name],
        )
    metrics = {
        "model": winner.name,
        "test": winner.test,
        "valid": winner.valid,
        "models": {result.name: result.to_record() for result in results},
    }
    folder.stage(model, recipe, metrics, render_report(prepared, results, winner))
    version = export.save(model, folder.serving, candidate_columns=candidate_columns(recipe, prepared.schema))
    folder.publish()
    say(f"\nOn {prepared.parts['test'].rows:,} test rows:")
    print_table(results_table(results))
    chosen = f"{winner.name}, the best on validation," if len(results) > 1 else winner.name
    say(f"\nExported {chosen} to {version}. The report is {folder.file(REPORT)}.")
