"""`keras-ctr simulate`: DRN and its rivals on a generated news feed."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from keras_ctr._common.messages import say
from keras_ctr.cli.console import import_tensorflow_quietly, print_table
from keras_ctr.cli.options import option, split_commas

if TYPE_CHECKING:
    import pandas as pd

HEADINGS = [
    *("policy", "clicks/user", "vs trained-once", "vs step below"),
    *("CTR", "precision@5", "nDCG", "similarity", "return rate"),
]


def simulate(
    out: Annotated[Path, option("The folder for the plot and the tables.", metavar="DIR")] = Path(
        "simulation"
    ),
    policies: Annotated[
        list[str] | None,
        option(
            "Any of random, popularity, trained-once, retrained, no-future, double-dqn, activeness, "
            "epsilon-greedy, paper and drn. By default, all.",
            metavar="A,B",
        ),
    ] = None,
    seeds: Annotated[int, option("How many worlds to run. Two or more give intervals.", min=1, max=100)] = 1,
    seed: Annotated[int, option("The seed of the first world.", min=0, max=2**31)] = 0,
    users: Annotated[int, option("Readers in each world.", min=1, max=100_000)] = 200,
    days: Annotated[int, option("Days of traffic, after three days of logging.", min=1, max=365)] = 10,
) -> None:
    """Compare DRN with simpler policies on a generated news feed."""
    import_tensorflow_quietly()
    from keras_ctr.agents import comparison

    names = list(dict.fromkeys(split_commas(policies))) or list(comparison.POLICIES)
    if unknown := [name for name in names if name not in comparison.POLICIES]:
        raise typer.BadParameter(
            f"There is no policy {unknown[0]!r}. Choose from {', '.join(comparison.POLICIES)}.",
            param_hint="--policies",
        )
    for path in (out / "runs.csv", out / "days.csv"):
        if path.exists() and b"policy" not in path.read_bytes().partition(b"\n")[0].strip().split(b","):
            raise ValueError(f"{path} is not from a simulation, and would be replaced. Choose another --out.")
    out.mkdir(parents=True, exist_ok=True)

    requests = _run_all(names, range(seed, seed + seeds), users, days)
    runs, by_day = comparison.summarize_runs(requests, users), comparison.summarize_days(requests, users)
    print_table([HEADINGS, *comparison.results_table(runs).to_numpy().tolist()])
    runs.to_csv(out / "runs.csv", index=False)
    by_day.to_csv(out / "days.csv", index=False)
    comparison.plot_days(by_day).savefig(out / "simulation.png", dpi=100)
    if seeds > 1:
        say(f"Means of {seeds} seeds, with 95% intervals. Gains are in clicks per user, paired by seed.")
    say(f"Wrote simulation.png, runs.csv and days.csv to {out}.")


def _run_all(names: list[str], seeds: range, users: int, days: int) -> "pd.DataFrame":
    import pandas as pd
    from rich.console import Console
    from rich.progress import Progress

    from keras_ctr.agents import NewsSimulator, comparison, run_policy
    from keras_ctr.agents.metrics import DAY
    from keras_ctr.models import DRN

    runs: list[pd.DataFrame] = []
    total, log_days, console = len(seeds) * len(names), 3, Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("", total=total)

        def advance(time: float) -> None:
            progress.update(bar, completed=len(runs) + (time / DAY - log_days) / days)

        for seed in seeds:
            for name in names:
                progress.update(bar, description=f"seed {seed}, {name}")
                news = NewsSimulator(users=users, days=days, log_days=log_days, seed=seed)
                build = partial(
                    DRN, news.schema, candidate_columns=news.candidate_columns, **comparison.NEWS_NETWORK
                )
                policy = comparison.make_policy(name, build, news.log, seed, comparison.NEWS_UPDATES)
                run = run_policy(policy, news, topic="topic", on_visit=advance)
                runs.append(run.assign(policy=name, seed=seed))
                say(f"[{len(runs)}/{total}] seed {seed}, {name}: {run['clicks'].sum() / users:.2f} a user")
    return pd.concat(runs, ignore_index=True)
