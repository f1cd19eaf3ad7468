"""What `tables="float16"` and `"int8"` save in an export's size, and what they change in its scores.

Scores are those of a DNN on Frappe's test rows. Sizes are those of AFM with a million generated ids.
"""

import tempfile

import numpy as np
from sklearn.metrics import roc_auc_score

import keras_ctr as ctr
from benchmarks import protocols
from benchmarks.workloads import field_workload


def main() -> None:
    schema, train, valid, test = protocols.frappe()
    model, workload = ctr.models.DNN(schema), field_workload("AFM", 1024)
    ctr.fit(model, train, label="clicked", valid=valid, epochs=5, verbose=False)
    exact, large = ctr.predict(model, test), workload.build(workload.schema())
    print("| Tables | Megabytes | Mean change in a score | Largest | AUC |\n|---|---:|---:|---:|---:|")
    for tables in ("float32", "float16", "int8"):
        with tempfile.TemporaryDirectory() as folder:
            files = ctr.export.save(large, f"{folder}/large", tables=tables).rglob("*")
            size = sum(file.stat().st_size for file in files) / 1e6
            ctr.export.save(model, f"{folder}/frappe", tables=tables)
            with ctr.export.local_server(f"{folder}/frappe") as url:
                scores = ctr.export.Client(url, "ctr").predict(test)
        change, auc = np.abs(scores - exact), roc_auc_score(test["clicked"], scores)
        print(f"| {tables} | {size:.0f} | {change.mean():.0e} | {change.max():.0e} | {auc:.5f} |", flush=True)


if __name__ == "__main__":
    main()
