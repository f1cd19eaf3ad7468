"""The records of the speed benchmark as Markdown tables and a chart."""

from pathlib import Path
from statistics import median

from benchmarks.speed.contenders import OURS
from benchmarks.speed.parts import fastest
from benchmarks.workloads import BATCH_SIZE

TITLES = {
    "afm": "AFM",
    "autoint": "AutoInt",
    "din": "DIN",
    "dien": "DIEN",
    "dcn": "DCN",
    "mmoe": "MMoE",
    "din-full": "DIN, full histories",
    "dien-full": "DIEN, full histories",
}


def to_markdown(records: dict) -> str:
    races = {title: records[part] for part, title in TITLES.items() if part in records}
    sections = {
        "Against the peers": _ratios(races),
        "Rows a second": _rates(races),
        "Whole commands": _commands(records.get("commands", {}).get("commands", {})),
        "The defaults of `train`": _duels(records.get("defaults"), "bare", "defaults"),
        "Rebuilt from public layers": _duels(records.get("rebuilt"), "built in", "rebuilt"),
        "Against another checkout": _duels(records.get("checkout"), "other", "this"),
        "Table size": _table_sizes(records["tables"]["runs"]) if "tables" in records else "",
        "Long histories": _long_histories(records["dien-200"]) if "dien-200" in records else "",
        "Time to a given AUC": _times_to_auc(records),
    }
    setups = sorted({record["setup"] for record in records.values()})
    return (
        "\n\n".join([*setups, *(f"### {title}\n\n{text}" for title, text in sections.items() if text)]) + "\n"
    )


def draw_chart(records: dict, path: Path) -> None:
    from matplotlib.figure import Figure

    parts = [part for part in ("afm", "autoint", "din", "dien") if part in records]
    if not parts:
        return
    figure = Figure(figsize=(9, 0.6 + 1.9 * ((len(parts) + 1) // 2)), layout="constrained")
    figure.suptitle("Training rows a second, batch 1,024, on the CPU")
    for position, part in enumerate(parts, start=1):
        rates = {name: median(run["train"]) for name, run in records[part]["runs"].items() if "train" in run}
        names = sorted(rates, key=rates.get)
        axes = figure.add_subplot((len(parts) + 1) // 2, 2, position)
        colours = ["#d00000" if name == OURS else "#9aa5b1" for name in names]
        axes.bar_label(
            axes.barh(names, [rates[name] for name in names], color=colours), fmt="{:,.0f}", padding=3
        )
        axes.set_title(TITLES[part], loc="left", fontweight="bold")
        axes.set(xticks=[], xlim=(0, 1.22 * max(rates.values())))
        axes.tick_params(left=False)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=110)


def _ratios(races: dict) -> str:
    rows = []
    for title, race in races.items():
        runs, reference = race["runs"], race["reference"]
        if reference:
            best = fastest(runs, [name for name in runs if name != OURS])
            train, predict, over_best = (
                f"{median(runs[OURS][rate]) / median(runs[peer][rate]):.1f}x"
                for rate, peer in (("train", reference), ("predict", reference), ("train", best))
            )
            rows.append([title, reference, train, predict, f"{over_best} ({best})"])
    return _table(["Workload", "Reference", "Training", "Prediction", "Training over the fastest peer"], rows)


def _rates(races: dict) -> str:
    rows = []
    for title, race in races.items():
        for name, run in race["runs"].items():
            if "error" in run:
                cells = [f"fails: {run['error'].split(':')[0]}", *[""] * 4]
            else:
                share = median(run["train"]) / race["matrix_limit"]
                rates = _spread(run["train"]), _spread(run["predict"])
                cells = [*rates, f"{run['first_step']:.1f} s", f"{run['peak']:,.0f} MB", f"{share:.0%}"]
            rows.append([title if name == OURS else "", name, *cells])
    header = ["Workload", "Library", "Training", "Prediction", "First step", "Peak memory", "Matrix rate"]
    return _table(header, rows)


def _duels(record: dict | None, base: str, rival: str) -> str:
    """A ratio is the median of the rounds' own ratios, so that a machine's drift cancels."""
    rows = []
    for model, runs in record["races"].items() if record else ():
        steps = [f"{1000 * BATCH_SIZE / median(runs[side]['train']):.1f}" for side in (base, rival)]
        ratios = [
            _spread([a / b for a, b in zip(runs[base][rate], runs[rival][rate], strict=True)], ".2f")
            for rate in ("train", "predict")
        ]
        rows.append([model, *steps, *ratios])
    header = [f"Milliseconds a step, {side}" for side in (base, rival)]
    return _table(["Model", *header, "Ratio of training times", "Ratio of prediction times"], rows)


def _commands(lines: dict) -> str:
    return _table(["Command", "Seconds"], [[name, f"{seconds:.1f}"] for name, (seconds, *_) in lines.items()])


def _table_sizes(runs: dict) -> str:
    steps = {ids: [1000 * BATCH_SIZE / rate for rate in run["train"]] for ids, run in runs.items()}
    smallest = median(next(iter(steps.values())))
    rows = [[ids, _spread(times, ".1f"), f"{median(times) / smallest:.2f}"] for ids, times in steps.items()]
    return _table(["Embedding rows", "Milliseconds a step", "Ratio"], rows)


def _long_histories(record: dict) -> str:
    return (
        f"DIEN's first step with full histories of 200 comes after {record['first_step']:.1f} s, or after "
        f"{record['first_step_ever']:.1f} s when its kernels must be compiled first."
    )


def _times_to_auc(records: dict) -> str:
    rows = []
    for part, record in records.items():
        for name, run in record["runs"].items() if "target" in record else ():
            seconds = f"{run['seconds']:.1f}"
            if run["auc"] < record["target"]:
                seconds = f"not reached in {seconds} (best {run['auc']:.3f})"
            task = f"{part.title()}, {record['model']}, {record['target']}" if name == OURS else ""
            rows.append([task, name, seconds, f"{run['steps'] / record['steps_per_epoch']:.1f}"])
    return _table(["Data, model, validation AUC", "Library", "Seconds", "Epochs"], rows)


def _spread(values: list[float], form: str = ",.0f") -> str:
    middle = format(median(values), form)
    return middle if len(values) == 1 else f"{middle} ({min(values):{form}} to {max(values):{form}})"


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
