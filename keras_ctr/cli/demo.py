"""`keras-ctr demo`: the whole job on a generated click log, offline."""

import json
import shlex
from pathlib import Path
from typing import Annotated

import keras_ctr as ctr
from keras_ctr._common.atomic import replacing
from keras_ctr._common.messages import say
from keras_ctr.cli.console import import_tensorflow_quietly
from keras_ctr.cli.options import option
from keras_ctr.cli.train import print_results, printing_refused_run

_ROWS = 60_000
_REQUEST_ROWS = 3


def demo(
    out: Annotated[Path, option("The folder for the log and the run.", metavar="DIR")] = Path(
        "keras-ctr-demo"
    ),
) -> None:
    """Generate a click log, train AFM on it, export it, and score a request over HTTP."""
    import_tensorflow_quietly()
    import requests

    from keras_ctr.runs.folder import RunFolder

    folder, log = RunFolder(out), out / "generated_clicks.csv"
    folder.check_writable()
    if folder.has_run() and not log.exists():
        raise ValueError(
            f"{out} holds a run of your own, which the demo would replace. Choose another --out."
        )
    clicks = ctr.datasets.generate_clicks(_ROWS)
    text = clicks.to_csv(index=False).encode()
    if log.exists() and log.read_bytes() != text:
        raise ValueError(f"The demo would replace {log}, which holds other rows. Choose another --out.")
    out.mkdir(parents=True, exist_ok=True)
    with replacing(log) as partial:
        partial.write_bytes(text)
    command = ["train", str(log), "--label", "clicked", "--user", "user_id", "--time", "timestamp"]
    command += ["--model", "afm"]
    say(f"Generated {_ROWS:,} impressions. Now running the equivalent of:")
    say(f"  keras-ctr {shlex.join([*command, '--out', str(out)])}\n")
    events = ctr.Events(user="user_id", time="timestamp")
    with printing_refused_run():
        run = ctr.train(log, label="clicked", model="afm", events=events, out=out)
    print_results(run)

    rows = clicks.tail(_REQUEST_ROWS).drop(columns=["clicked", "timestamp"])
    instances = rows.assign(genres=rows["genres"].map(lambda genres: genres.split("|"))).to_dict("records")
    width = max(len(instance["genres"]) for instance in instances)
    for instance in instances:  # The server takes lists of one length.
        instance["genres"] += [""] * (width - len(instance["genres"]))
    with ctr.export.local_server(folder.serving) as server, requests.Session() as session:
        session.trust_env = False  # A proxy could not reach this machine's loopback.
        url = f"{server}/v1/models/ctr:predict"
        reply = session.post(url, json={"instances": instances}, timeout=60)
    reply.raise_for_status()
    lines = ",\n".join(f"  {json.dumps(instance)}" for instance in instances)
    print(f'\nPOST {url}\n{{"instances": [\n{lines}\n]}}\n{reply.status_code} {json.dumps(reply.json())}')
    say(f"\nTo serve it again: keras-ctr serve {shlex.quote(str(out))}")
