"""The one gate through which `train`, `update`, `export` and `rollback` put a run before a server."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from scipy.special import logit

from keras_ctr._common.messages import on_command_line, say
from keras_ctr.export.formula import Formula
from keras_ctr.export.live import ExportSettings, Live, interface_of, live_export
from keras_ctr.export.records import fingerprint
from keras_ctr.export.saving import describe, save_with
from keras_ctr.features import Schema
from keras_ctr.runs.asking import Asking
from keras_ctr.runs.folder import RunFolder
from keras_ctr.runs.lists import RunParts, item_columns_of, top_k_of
from keras_ctr.runs.tables import CATALOG

_DEFAULT_TOP_K = 10
_CLEAR_SHIFT = math.log(2)  # in the log odds of a click


class Exportable(RunParts, Protocol):
    """What the gate reads of a `Run`."""

    path: Path | None
    _exported_with: ExportSettings | None


class NotPublishedError(ValueError):
    """The live version stays. `run` is the run that was turned away."""

    run: Any = None


def settings_of(run: Exportable) -> ExportSettings:
    """The settings that a run was last exported with, or else those that it was trained for."""
    if run._exported_with:
        return run._exported_with
    if run.path and (live := live_export(RunFolder(run.path).serving)):  # An earlier release stored none.
        return live.settings
    return ExportSettings(top_k=top_k_of(run.metrics))


class Gate:
    """Decides how a run is exported to a folder of versions, and whether it may go live there.

    Args:
        run: The run.
        base: The folder of versions.
        force: Export it whatever the objections.
        asked: The settings that the user named. The others stay as they are.
        was_live: The run has been live here, so its verdict is not held against it.
        same_requests: It must take the very requests that the live version takes.

    Attributes:
        settings: What the export gets.
    """

    def __init__(
        self,
        run: Exportable,
        base: Path,
        force: bool,
        asked: Mapping[str, Any],
        was_live: bool = False,
        same_requests: bool = False,
    ) -> None:
        self._run, self._base, self._force, self._asked = run, base, force, asked
        self._live, self._same_requests = live_export(base), same_requests
        self._objections: list[str] = []
        self.settings = dataclasses.replace(settings_of(run), **asked)
        if self._live:
            if not was_live and self._live.record.get("weights") != fingerprint(run.model):
                self._objections += _against(run.metrics)
            self._follow(self._live)

    def export(self, origin: Mapping[str, Any], reserve: Callable[[], int] | None = None) -> Path:
        """Writes the next version. `reserve` is called just before it appears, and gives its number."""
        run, settings = self._run, self.settings
        self._refuse(self._objections)
        own = item_columns_of(run.recipe, Schema.from_model(run.model))
        columns, recommend = settings.candidate_columns or own, None
        if CATALOG in run.tables and set(columns) == set(own):
            k = settings.top_k or _DEFAULT_TOP_K
            recommend = partial(Asking(run).signatures, k, settings.users)

        def admit(checked: Path) -> int | None:
            self._refuse(self._changes(checked))
            return reserve() if reserve else None

        record = {**origin, "metrics": run.metrics.get("test"), "export": dataclasses.asdict(settings)}
        return save_with(
            run.model,
            self._base,
            candidate_columns=columns or None,
            sample=None,
            negative_sample_rate=settings.negative_sample_rate,
            task=run.recipe.task,
            score=settings.score,
            recommend=recommend,
            origin=record,
            admit=admit,
            tables=settings.tables,
        )

    def _follow(self, live: Live) -> None:
        """Takes over the live version's settings, which its callers rely on."""
        theirs, own = live.settings, self.settings
        wanted: dict[str, Any] = {
            name: getattr(theirs, name) for name in ("candidate_columns", "score", "tables", "users")
        }
        wanted["negative_sample_rate"] = self._sample_rate(live)
        wanted["top_k"] = (theirs.top_k or own.top_k) if self._same_requests else own.top_k
        for name in (name for name in wanted if name not in self._asked):
            try:
                _check_settings(self._run, ExportSettings(**{name: wanted[name]}))
            except ValueError as error:
                self._objections.append(f"The live version's {name} does not suit it: {error}")
            else:
                self.settings = dataclasses.replace(self.settings, **{name: wanted[name]})
        if (rate := self.settings.negative_sample_rate) != 1 or theirs.negative_sample_rate != 1:
            before = theirs.negative_sample_rate
            say(f"The export's negative sample rate is {rate:g}, and the live version's is {before:g}.")

    def _sample_rate(self, live: Live) -> float:
        """The live version's, unless this run's rows were clearly sampled at its own rate instead."""
        own, theirs = self.settings.negative_sample_rate, live.settings.negative_sample_rate
        if own != 1 and RunFolder.serving_from(self._base) is None:
            return own  # It was stated for this run, and the folder holds no later word on it.
        tests = self._run.metrics.get("test"), live.record.get("metrics")
        new, old = ((test or {}).get("click_rate") for test in tests)
        if not (new and old and own > 0):
            return theirs
        shift = logit(new) - logit(old)
        return own if abs(shift) > max(_CLEAR_SHIFT, abs(shift + math.log(own / theirs))) else theirs

    def _changes(self, export: Path) -> list[str]:
        """A model that was trained afresh may read other columns, but must give all that was given."""
        if not self._live or self._asked.keys() & {"candidate_columns", "score"}:
            return []
        interface = interface_of(export, self._live.interface)  # No caller knows a further signature.
        lost, gained = self._live.interface - interface, interface - self._live.interface
        if not self._same_requests:
            lost, gained = {part for part in lost if not part.startswith("input")}, set()
        return [
            f"Callers would {verb} {', '.join(sorted(parts, reverse=True)[:4])}."
            for verb, parts in (("lose", lost), ("meet a new", gained))
            if parts
        ]

    def _refuse(self, objections: list[str]) -> None:
        if objections and not self._force:
            raise refusal(self._run, self._base, objections)


def refusal(run: Exportable, base: Path, objections: list[str]) -> NotPublishedError:
    flag = "--force" if on_command_line.get() else "force=True"
    error = NotPublishedError(
        f"The run is not published, and {base} is as it was. {' '.join(objections)}\n"
        f"{flag} publishes it all the same."
    )
    error.run = run
    return error


def _against(metrics: Mapping[str, Any]) -> list[str]:
    verdict = metrics.get("verdict", {"fit_to_ship": True})
    return [] if verdict["fit_to_ship"] else ["It is not fit to ship.", *verdict["reasons"]]


def _check_settings(run: Exportable, settings: ExportSettings) -> None:
    rate = settings.negative_sample_rate
    _, description = describe(run.model, settings.candidate_columns, rate, run.recipe.task)
    if settings.score:
        Formula(settings.score, description)
