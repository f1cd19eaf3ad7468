"""Who is measured, the environments that they run in, and the line to each one's process."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).parents[2]
OURS = "keras-ctr"


def requirements(environment: str) -> list[str]:
    if environment == "tensorflow":  # The versions that this library is running on.
        same = [f"{name}=={version(name)}" for name in ("tensorflow", "keras")]
        return ["deepctr==0.9.4", *same, f"tf_keras=={version('tensorflow').rsplit('.', 1)[0]}.*"]
    if environment == "trees":
        return ["catboost", "scikit-learn", "pandas", "pyarrow"]
    return ["torch==2.13.0", "deepctr-torch==0.3.0", "torch-rechub==0.9.0"]


@dataclass(frozen=True)
class Contender:
    library: str  # a class of libraries.py
    environment: str | None = None
    variables: dict[str, str] = field(default_factory=dict)


CONTENDERS = {
    OURS: Contender("KerasCTR"),
    "DeepCTR (Keras 2)": Contender("DeepCTR", "tensorflow", {"TF_USE_LEGACY_KERAS": "1"}),
    "DeepCTR (Keras 3)": Contender("DeepCTR", "tensorflow", {"TF_USE_LEGACY_KERAS": "0"}),
    "DeepCTR-Torch": Contender("DeepCTRTorch", "torch"),
    "torch-rechub": Contender("TorchRecHub", "torch"),
}


def python_of(environment: str | None, cache: Path) -> Path:
    """The environment's interpreter. A peer's environment is installed from PyPI on first use."""
    if environment is None:
        return Path(sys.executable)
    folder, wanted = cache / environment, requirements(environment)
    python, receipt = folder / "bin" / "python", folder / "installed.txt"
    if not receipt.exists() or receipt.read_text().split() != wanted:
        print(f"Installing {' '.join(wanted)} in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], check=True)
        receipt.write_text("\n".join(wanted))
    return python


class WorkerFailed(Exception):
    """A contender's process ended. The message is the last error in its log."""


class Process:
    """A contender with a saved workload. It uses no CPU between requests, so several can take turns."""

    def __init__(self, name: str, workload: Path, cache: Path, root: Path = ROOT, **variables: str) -> None:
        """`root` is the checkout whose package and benchmark code the process runs."""
        contender = CONTENDERS[name]
        python = python_of(contender.environment, cache)
        self.log = workload.with_name(f"{workload.stem}, {name}.log")
        with self.log.open("w") as log:
            self._process = subprocess.Popen(
                [python, "-m", "benchmarks.speed.worker", contender.library, workload.resolve()],
                cwd=root,
                env={**os.environ, "CUDA_VISIBLE_DEVICES": "", **contender.variables, **variables},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def ask(self, method: str, *arguments: int):
        """Calls a method of `worker.Worker`."""
        print(json.dumps([method, *arguments]), file=self._process.stdin, flush=True)
        if reply := self._process.stdout.readline():
            return json.loads(reply)
        lines = self.log.read_text(errors="replace").splitlines()
        errors = [line for line in lines if "Error" in line] or [f"exit status {self._process.wait()}"]
        raise WorkerFailed(errors[-1].strip())

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *error: object) -> None:
        self._process.kill()
        self._process.communicate()
