"""Measures this library and its peers on the CPU, under Linux. docs/speed.md gives the method.

These parts are not published there:

rebuilt         AFM, DIN and DIEN written from public layers, beside the built-in ones
checkout        this checkout beside the one that --against names
dien-200        DIEN's first step with full histories of 200 events
frappe, beauty  seconds of training until a given validation AUC, with one seed, rate and order of rows
"""

import argparse
import json
import os
import re
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks.speed import report
from benchmarks.speed.contenders import ROOT, WorkerFailed
from benchmarks.speed.parts import PARTS, compile_kernels


def main() -> None:
    options = _parse_arguments()
    options.out.mkdir(parents=True, exist_ok=True)
    results = options.out / "speed.json"
    records = json.loads(results.read_text()) if results.exists() else {}
    if options.parts:
        compile_kernels()
    for part in options.parts:
        print(part, file=sys.stderr)
        try:
            records[part] = {"setup": _describe_setup(options.steps), **PARTS[part](part, options)}
        except WorkerFailed as failure:
            sys.exit(f"Part {part} failed: {failure}\nThe logs are in {options.out}.")
        results.write_text(json.dumps(records, indent=1) + "\n")

    tables = report.to_markdown(records)
    report.draw_chart(records, options.out / "speed.png")
    print(tables)
    if options.publish:
        _publish(tables, options.out)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.speed",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, usual = parser.add_argument, [part for part in PARTS if part != "checkout"]
    add("--parts", nargs="*", choices=PARTS, default=usual, help="none: only report earlier results")
    add("--against", type=Path, help="another checkout of this project, for the part `checkout`")
    add("--steps", type=int, default=20, help="batches in a timed epoch")
    add("--rounds", type=int, default=5, help="timed epochs")
    add("--limit", type=float, default=90, help="seconds of training allowed for reaching an AUC")
    add("--no-peers", action="store_true", help="measure only this library")
    add("--out", type=Path, default=ROOT / "build" / "speed", help="results of other parts in it are kept")
    add("--cache", type=Path, default=Path.home() / ".cache" / "keras-ctr-benchmarks", help="for the peers")
    add("--publish", action="store_true", help="copy the tables, chart and results into docs/")
    options = parser.parse_args()
    if "checkout" in options.parts and not (options.against and (options.against / "keras_ctr").is_dir()):
        parser.error("the part `checkout` needs --against, the folder of another checkout of this project")
    return options


def _describe_setup(steps: int) -> str:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["CPU"]
    return (
        f"Measured on {len(os.sched_getaffinity(0))} cores of an {processor[0]}, with TensorFlow "
        f"{version('tensorflow')} and Keras {version('keras')}, at {steps} steps an epoch."
    )


def _publish(tables: str, out: Path) -> None:
    page = ROOT / "docs" / "speed.md"
    before, start, rest = page.read_text().partition("<!-- results -->\n")
    _, end, after = rest.partition("<!-- end of results -->")
    page.write_text(before + start + tables + end + after)
    (page.parent / "images").mkdir(exist_ok=True)
    shutil.copy(out / "speed.png", page.parent / "images")
    shutil.copy(out / "speed.json", page.parent)


if __name__ == "__main__":
    main()
