"""`keras-ctr train`: its options."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

import keras_ctr as ctr
from keras_ctr._common.messages import say
from keras_ctr.cli import options
from keras_ctr.cli.console import import_tensorflow_quietly, print_table
from keras_ctr.cli.options import option, split_commas
from keras_ctr.model_choice import MODELS
from keras_ctr.options import Fitting, Precision, Split, Strategy, Task

COLUMNS, LOGS, MODEL, FIT, SCALE = "Columns", "Event logs", "Model", "Training", "Long and large runs"
Text = str | None
Texts = list[str] | None


def train(
    files: options.TableFiles,
    out: Annotated[Path, option("The folder for the model, metrics, report and export.", metavar="DIR")],
    label: Annotated[
        Texts, option("The column to predict, or 'rating>=4'. Several take commas.", metavar="COL")
    ] = None,
    model: Annotated[
        Texts,
        option(
            f"auto (the default), or one of {', '.join(MODELS)}. Several, with commas, are compared.",
            metavar="NAME",
        ),
    ] = None,
    valid: Annotated[Texts, option("Validation rows. By default, a tenth of FILE.", metavar="FILE")] = None,
    test: Annotated[Texts, option("Test rows. By default, a tenth of FILE.", metavar="FILE")] = None,
    split: Annotated[
        Split | None, option("Hold out random rows, the latest rows, or each user's last events.")
    ] = None,
    task: Annotated[
        Texts, option("binary (the default) or regression, or one of them for each label.", metavar="A,B")
    ] = None,
    join: Annotated[
        Texts, option("A side table. To name its key: artists.csv:artistID=id.", metavar="FILE")
    ] = None,
    behavior: options.Behavior = None,
    force: options.Force = False,
    report: Annotated[bool, option("Draw the report, with the columns' importance.")] = True,
    categorical: Annotated[Texts, option("Read these as categories.", COLUMNS, "A,B")] = None,
    numeric: Annotated[Texts, option("Read these as numbers.", COLUMNS, "A,B")] = None,
    multi_valued: Annotated[
        Texts, option("Read these as lists such as x|y, or A=space for x y.", COLUMNS, "A,B")
    ] = None,
    text: Annotated[Texts, option("Read these by their words.", COLUMNS, "A,B")] = None,
    vector: Annotated[Texts, option("Read these as vectors of floats.", COLUMNS, "A,B")] = None,
    clock: Annotated[Texts, option("Read these times as hour and weekday.", COLUMNS, "A,B")] = None,
    history: Annotated[Texts, option("Column A lists earlier values of column B.", COLUMNS, "A=B")] = None,
    hashed: Annotated[Texts, option("Hash column A into N bins.", COLUMNS, "A=N")] = None,
    exclude: Annotated[Texts, option("Keep these from the model.", COLUMNS, "A,B")] = None,
    min_count: Annotated[int | None, option("Treat rarer values as unknown.", COLUMNS, "N", min=1)] = None,
    rate: Annotated[Texts, option("Add the label's rate for these columns together.", COLUMNS, "A,B")] = None,
    cross: Annotated[Texts, option("Add these columns together as one category.", COLUMNS, "A,B")] = None,
    derive: Annotated[bool, option("Choose knots and rates.", COLUMNS)] = True,
    weight: Annotated[Text, option("The column of row weights.", COLUMNS, "COL")] = None,
    position: Annotated[Text, option("Where a row was shown. Used in training only.", COLUMNS, "COL")] = None,
    user: Annotated[Text, option("Who acted. Adds GAUC to the metrics.", LOGS, "COL")] = None,
    item: Annotated[Text, option("What was shown. Adds `rank` to the export.", LOGS, "COL")] = None,
    time: Annotated[Text, option("When. With --user and --item, adds histories.", LOGS, "COL")] = None,
    action: Annotated[Text, option("What the user did, in --behavior or with --goal.", LOGS, "COL")] = None,
    goal: Annotated[Text, option("Without --label: the action to predict.", LOGS, "VALUE")] = None,
    request: Annotated[Text, option("Names the rows shown together. Adds MRR and NDCG.", LOGS, "COL")] = None,
    item_columns: Annotated[
        Texts, option("What describes the item. By default, columns that mostly follow it.", LOGS, "A,B")
    ] = None,
    max_history: Annotated[
        int | None, option("Events in a history; 0 for none. By default, to suit the log.", LOGS, "N", min=0)
    ] = None,
    negatives: Annotated[
        int | None, option("Without --label: random items for the AUC of each event.", LOGS, "N", min=1)
    ] = None,
    repeats: Annotated[
        bool | None, option("Whether users come back to items.", LOGS, show_default=False)
    ] = None,
    ages: Annotated[
        bool, option("Use the time and events' ages, which requests must then carry.", LOGS)
    ] = False,
    top_k: Annotated[
        int, option("The length of the measured and exported list; 0 for none.", LOGS, "N", min=0)
    ] = 10,
    sources: Annotated[
        Texts, option("The recommender's sources to try. By default, all but two_tower.", LOGS, "A,B")
    ] = None,
    embedding_dim: Annotated[int | None, option("Numbers in an embedding.", MODEL, "N", min=1)] = None,
    dropout: Annotated[float | None, option("The dropout rate.", MODEL, "X", min=0, max=0.99)] = None,
    minibatch_l2: Annotated[
        float | None, option("The mini-batch-aware penalty; updates stay sparse.", MODEL, "X", min=0)
    ] = None,
    embedding_l2: Annotated[
        float | None, option("L2 on whole tables; slow on large ones.", MODEL, "X", min=0)
    ] = None,
    model_argument: Annotated[
        Texts,
        typer.Option(
            "--set", help="Any other argument, such as num_layers=2.", rich_help_panel=MODEL, metavar="NAME=X"
        ),
    ] = None,
    epochs: Annotated[int, option("The most passes over the rows.", FIT, "N", min=1)] = Fitting.epochs,
    patience: Annotated[
        int, option("Stop after this many epochs in a row without a gain.", FIT, "N", min=1)
    ] = Fitting.patience,
    batch_size: Annotated[int | None, option("By default, to suit the table.", FIT, "N", min=1)] = None,
    learning_rate: Annotated[float | None, option("By default, to suit the model.", FIT, "X", min=0)] = None,
    budget: Annotated[float | None, option("The most time that auto trains for.", FIT, "SECONDS")] = None,
    task_weights: Annotated[Texts, option("A factor on a label's loss.", FIT, "LABEL=X")] = None,
    negative_sample_rate: Annotated[float, option("Train on this share of the non-clicks.", FIT, "X")] = 1.0,
    seed: Annotated[int, option("Fixes splits, sampling and weights.", FIT, "N", min=0, max=2**31 - 1)] = 0,
    precision: Annotated[Precision, option("`auto` picks for the hardware.", SCALE)] = Fitting.precision,
    xla: options.Xla = None,
    strategy: Annotated[
        Strategy | None, option("Use every GPU here, or every worker in TF_CONFIG.", SCALE)
    ] = None,
    resume: Annotated[
        bool,
        typer.Option(
            "--resume",
            help="Refuse to start anew if DIR holds another interrupted run.",
            rich_help_panel=SCALE,
        ),
    ] = False,
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Write logs to DIR/tensorboard.", rich_help_panel=SCALE)
    ] = False,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    names: options.Names = None,
    dayfirst: options.Dayfirst = None,
    time_format: options.TimeFormat = None,
    quoted: options.Quoted = None,
) -> None:
    """Train on a table of clicks or an event log, measure on held-out rows, and export."""
    import_tensorflow_quietly()
    from keras_ctr.data.planning import check_distinct

    histories = _assignments("--history", split_commas(history), "item_history=item_id")
    bins = _literals(_assignments("--hashed", split_commas(hashed), "device_ip=100000"))
    ids, numbers, texts, vectors, times = map(split_commas, (categorical, numeric, text, vector, clock))
    marked = set(map(_with_separator, split_commas(multi_valued)))
    if len(lists := dict(sorted(marked))) < len(marked):
        raise typer.BadParameter("It gives a column two separators. Keep one.", param_hint="--multi-valued")
    flagged = {
        "--categorical": ids,
        "--numeric": numbers,
        "--text": texts,
        "--vector": vectors,
        "--clock": times,
    }
    check_distinct({**flagged, "--multi-valued": lists, "--history": histories})
    check_distinct({"--numeric": numbers, "--hashed": bins})
    kinds: dict[str, Any] = {
        **dict.fromkeys(ids, ctr.Categorical(min_count=2)),
        **dict.fromkeys(numbers, ctr.Numeric()),
        **dict.fromkeys(texts, ctr.Text(min_count=2)),
        **dict.fromkeys(vectors, ctr.Vector()),
        **dict.fromkeys(times, ctr.Time()),
        **{name: ctr.MultiValued(mark, min_count=2) for name, mark in lists.items()},
        **{
            name: ctr.MultiValued(lists[name], hash_bins=size)
            if name in lists
            else ctr.Categorical(hash_bins=size)
            for name, size in bins.items()
        },
        **{name: ctr.History(of, max_history or 50) for name, of in histories.items()},
    }
    for kind, groups in ((ctr.Rate, rate), (ctr.Cross, cross)):
        kinds |= {"_".join([*group, kind.kind]): kind(group) for group in map(split_commas, groups or ())}
    common = {
        "embedding_dim": embedding_dim,
        "dropout": dropout,
        "minibatch_l2": minibatch_l2,
        "embedding_l2": embedding_l2,
    }
    arguments = {name: value for name, value in common.items() if value is not None}
    others = _literals(_assignments("--set", model_argument or [], "num_layers=2"))
    if both := [name for name in arguments if others.get(name, arguments[name]) != arguments[name]]:
        raise typer.BadParameter(f"{both[0]} also has an option of its own. Keep one.", param_hint="--set")
    table = ctr.Files(files, **options.file_options(locals()))
    # A column's own name may hold a comma.
    named = [
        name
        for text in label or ()
        for name in ([text] if "," not in text or table.has(text) else split_commas(text))
    ]
    labels = named if len(named) > 1 else next(iter(named), None)
    with printing_refused_run():
        run = ctr.train(
            table,
            label=labels,
            valid=options.one_or_all(valid),
            test=options.one_or_all(test),
            model=split_commas(model or "auto"),
            task=_tasks(task or ["binary"], labels),
            weight=weight,
            position=position,
            join=join or (),
            behavior=options.one_or_all(behavior),
            split=split,
            columns=ctr.Columns(
                kinds=kinds, exclude=split_commas(exclude), min_count=min_count, derive=derive
            ),
            events=ctr.Events(
                user=user,
                item=item,
                time=time,
                action=action,
                goal=goal,
                request=request,
                item_columns=None if item_columns is None else split_commas(item_columns),
                max_history=max_history,
                negatives=negatives,
                repeats=repeats,
                ages=ages,
                top_k=top_k,
                sources=split_commas(sources) or None,
            ),
            fitting=Fitting(
                model_options=arguments | others,
                epochs=epochs,
                patience=patience,
                batch_size=batch_size,
                learning_rate=learning_rate,
                budget=budget,
                precision=precision,
                xla=xla,
                strategy=strategy,
                resume=resume,
                tensorboard=tensorboard,
                task_weights=_literals(
                    _assignments("--task-weights", split_commas(task_weights), "bought=5")
                ),
                negative_sample_rate=negative_sample_rate,
            ),
            report=report,
            out=out,
            force=force,
            seed=seed,
        )
    if run.path is not None:  # Among several workers, only the chief saves and prints.
        print_results(run)


@contextmanager
def printing_refused_run() -> Iterator[None]:
    """A run that is not published still has results to show."""
    from keras_ctr.runs.publishing import NotPublishedError

    try:
        yield
    except NotPublishedError as error:
        print_results(error.run)
        raise


def print_results(run: "ctr.Run") -> None:
    from keras_ctr.evaluation.results import results_table, top_table

    by_label = {} if run.recipe.negatives else run.metrics.get("labels", {"": run.metrics})
    for label, summary in by_label.items():
        say(f"\nOn {summary['test']['rows']:,} test rows{label and f' of {label}'}:")
        print_table(
            results_table(summary),
            asides=0 if label else len(summary["baselines"]) + ("order_shown" in summary),
        )
    if top := run.metrics.get("top_k"):
        say(f"\nOn the whole catalog, for {top[run.metrics['model']]['users']:,} held-out users:")
        print_table(top_table(top), asides=0 if run.recipe.negatives else len(top) + 1)
    verdict = run.metrics["verdict"]
    say(f"\n{'Fit' if verdict['fit_to_ship'] else 'Not fit'} to ship. {' '.join(verdict['reasons'])}")


def _tasks(texts: list[str], labels: list[str] | Text) -> Any:
    tasks = split_commas(texts)
    if not {*tasks} <= {*get_args(Task)} or len(tasks) not in (
        1,
        len(labels) if isinstance(labels, list) else 1,
    ):
        raise typer.BadParameter(
            "Pass binary or regression, or one of them for each label.", param_hint="--task"
        )
    return tasks[0] if len(tasks) == 1 else dict(zip(labels or (), tasks, strict=True))


def _with_separator(text: str) -> tuple[str, str]:
    name, _, mark = text.rpartition("=")
    separator = {"space": " ", "comma": ","}.get(mark, mark)
    return (name, separator) if name and len(separator) == 1 else (text, "|")


def _assignments(flag: str, texts: list[str], example: str) -> dict[str, str]:
    pairs = [text.rpartition("=") for text in texts]
    for text, (name, _, value) in zip(texts, pairs, strict=True):
        if not name or not value:
            raise ValueError(f"{flag} got {text!r}, but takes a name and a value, as in {flag} {example}.")
    values: dict[str, str] = {}
    for name, _, value in pairs:
        if values.setdefault(name.strip(), value.strip()) != value.strip():
            raise typer.BadParameter(f"It gives {name.strip()!r} two values. Keep one.", param_hint=flag)
    return values


def _literals(texts: dict[str, str]) -> dict[str, Any]:
    def literal(text: str) -> Any:
        try:
            return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
        except (ValueError, SyntaxError):
            return text  # A bare word, as in cell=agru.

    return {name: literal(text) for name, text in texts.items()}
