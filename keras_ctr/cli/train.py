"""`keras-ctr train`: its options."""

import ast
from pathlib import Path
from typing import Annotated, Any

import typer

import keras_ctr as ctr
from keras_ctr._common.messages import say
from keras_ctr.cli import options
from keras_ctr.cli.console import import_tensorflow_quietly, print_table
from keras_ctr.cli.options import option, split_commas
from keras_ctr.training.defaults import MODELS
from keras_ctr.training.options import Fitting, Precision, Split, Strategy, Task

COLUMNS, LOGS, MODEL, FIT, SCALE = "Columns", "Event logs", "Model", "Training", "Long and large runs"
Text = str | None
Texts = list[str] | None


def train(
    files: options.TableFiles,
    out: Annotated[Path, option("The folder for the model, metrics, report and export.", metavar="DIR")],
    label: Annotated[Text, option("The column to predict.", metavar="COL")] = None,
    model: Annotated[
        str,
        option(f"auto, or one of {', '.join(MODELS)}. Several, with commas, are compared.", metavar="NAME"),
    ] = "auto",
    valid: Annotated[Text, option("Validation rows. By default, a tenth of FILE.", metavar="FILE")] = None,
    test: Annotated[Text, option("Test rows. By default, a tenth of FILE.", metavar="FILE")] = None,
    split: Annotated[
        Split | None, option("Hold out random rows, the latest rows, or each user's last events.")
    ] = None,
    task: Annotated[Task, option("Whether the label is a click or any number.")] = "binary",
    categorical: Annotated[Texts, option("Read these as categories.", COLUMNS, "A,B")] = None,
    numeric: Annotated[Texts, option("Read these as numbers.", COLUMNS, "A,B")] = None,
    multi_valued: Annotated[Texts, option("Read these as lists, such as x|y.", COLUMNS, "A,B")] = None,
    history: Annotated[Texts, option("Column A lists earlier values of column B.", COLUMNS, "A=B")] = None,
    hashed: Annotated[Texts, option("Hash column A into N bins.", COLUMNS, "A=N")] = None,
    exclude: Annotated[Texts, option("Keep these from the model.", COLUMNS, "A,B")] = None,
    min_count: Annotated[int | None, option("Treat rarer values as unknown.", COLUMNS, "N", min=1)] = None,
    rate: Annotated[Texts, option("Add the label's rate for these columns together.", COLUMNS, "A,B")] = None,
    cross: Annotated[Texts, option("Add these columns together as one category.", COLUMNS, "A,B")] = None,
    derive: Annotated[bool, option("Choose knots and rates.", COLUMNS)] = True,
    weight: Annotated[Text, option("The column of row weights.", COLUMNS, "COL")] = None,
    user: Annotated[Text, option("Who acted. Adds GAUC to the metrics.", LOGS, "COL")] = None,
    item: Annotated[Text, option("What was shown. Adds `rank` to the export.", LOGS, "COL")] = None,
    time: Annotated[Text, option("When. With --user and --item, adds histories.", LOGS, "COL")] = None,
    item_columns: Annotated[
        Texts, option("What describes the item. By default, columns that are fixed for each.", LOGS, "A,B")
    ] = None,
    max_history: Annotated[int, option("Events in a history; 0 for none.", LOGS, "N", min=0)] = 50,
    negatives: Annotated[
        int | None, option("Without --label: negatives for each event, 1 by default.", LOGS, "N", min=1)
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
    budget: Annotated[float | None, option("Time for the candidates of auto.", FIT, "SECONDS")] = None,
    seed: Annotated[int, option("Fixes splits, sampling and weights.", FIT, "N", min=0, max=2**31 - 1)] = 0,
    precision: Annotated[Precision, option("`auto` picks for the hardware.", SCALE)] = "float32",
    strategy: Annotated[
        Strategy | None, option("Use every GPU here, or every worker in TF_CONFIG.", SCALE)
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the interrupted run in DIR.", rich_help_panel=SCALE)
    ] = False,
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Write logs to DIR/tensorboard.", rich_help_panel=SCALE)
    ] = False,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    names: options.Names = None,
    dayfirst: options.Dayfirst = None,
    quoted: options.Quoted = None,
) -> None:
    """Train on a table of clicks or an event log, measure on held-out rows, and export."""
    import_tensorflow_quietly()
    from keras_ctr.training.planning import check_distinct

    histories = _assignments("--history", split_commas(history), "item_history=item_id")
    bins = _literals(_assignments("--hashed", split_commas(hashed), "device_ip=100000"))
    ids, numbers, lists = map(split_commas, (categorical, numeric, multi_valued))
    check_distinct(
        {"--categorical": ids, "--numeric": numbers, "--multi-valued": lists, "--history": histories}
    )
    check_distinct({"--numeric": numbers, "--hashed": bins})
    kinds: dict[str, Any] = {
        **dict.fromkeys(ids, ctr.Categorical(min_count=2)),
        **dict.fromkeys(numbers, ctr.Numeric()),
        **dict.fromkeys(lists, ctr.MultiValued(min_count=2)),
        **{
            name: (ctr.MultiValued if name in lists else ctr.Categorical)(hash_bins=bins[name])
            for name in bins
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
    run = ctr.train(
        ctr.Files(files, **options.file_options(locals())),
        label=label,
        valid=valid,
        test=test,
        model=split_commas(model),
        task=task,
        weight=weight,
        split=split,
        columns=ctr.Columns(kinds=kinds, exclude=split_commas(exclude), min_count=min_count, derive=derive),
        events=ctr.Events(
            user=user,
            item=item,
            time=time,
            item_columns=None if item_columns is None else split_commas(item_columns),
            max_history=max_history,
            negatives=negatives,
        ),
        fitting=Fitting(
            model_options=arguments | _literals(_assignments("--set", model_argument or [], "num_layers=2")),
            epochs=epochs,
            patience=patience,
            batch_size=batch_size,
            learning_rate=learning_rate,
            budget=budget,
            precision=precision,
            strategy=strategy,
            resume=resume,
            tensorboard=tensorboard,
        ),
        out=out,
        seed=seed,
    )
    if run.path is not None:  # Among several workers, only the chief saves and prints.
        print_results(run)


def print_results(run: "ctr.Run") -> None:
    from keras_ctr.evaluation.results import results_table

    say(f"\nOn {run.metrics['test']['rows']:,} test rows:")
    print_table(results_table(run.metrics), asides=len(run.metrics["baselines"]))


def _assignments(flag: str, texts: list[str], example: str) -> dict[str, str]:
    pairs = [text.rpartition("=") for text in texts]
    for text, (name, _, value) in zip(texts, pairs, strict=True):
        if not name or not value:
            raise ValueError(f"{flag} got {text!r}, but takes a name and a value, as in {flag} {example}.")
    return {name.strip(): value.strip() for name, _, value in pairs}


def _literals(texts: dict[str, str]) -> dict[str, Any]:
    def literal(text: str) -> Any:
        try:
            return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
        except (ValueError, SyntaxError):
            return text  # A bare word, as in cell=agru.

    return {name: literal(text) for name, text in texts.items()}
