"""A REST client for exports on TensorFlow Serving. It imports neither TensorFlow nor Keras."""

import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar
from urllib.parse import quote, urlsplit

import numpy as np
import pandas as pd
import requests
from urllib3.util import Retry

from keras_ctr.export.description import MAX_REQUEST_ROWS, Description
from keras_ctr.export.lists import (
    Filters,
    Request,
    after_items,
    as_frame,
    check_known,
    ids_of,
    without_events,
)
from keras_ctr.export.payload import request_parts, user_parts
from keras_ctr.features.kinds.shown import MAX_LIST_LENGTH
from keras_ctr.serving import lists
from keras_ctr.serving.rows import with_events_and_lists, with_own_events
from keras_ctr.tables import Source, Table, open_table

# A full queue, a gateway without a server behind it, or a deadline: the request itself may be fine.
_PASSING_FAILURES = (429, 502, 503, 504)
_DESCRIPTION_SECONDS = 10.0
_MOST_RESTARTS = 3

T = TypeVar("T")


class ServingError(OSError):
    """The server refused a request, or could not be reached.

    Attributes:
        status: The HTTP status, or None when no answer came.
    """

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class _VersionGoneError(ServingError):
    """The version that scored a table's first parts has been unloaded."""


class Client:
    """Scores tables over REST. It learns the columns from the server, so it needs no copy of the model.

    Args:
        url: The server, such as `"http://localhost:8501"`. A model's full URL works too.
        name: The model's name on the server.
        version: Use this version number. By default the server's highest is used.
        label: Use the version with this label, such as `"stable"`.
        timeout: Seconds to wait for each attempt.
        retries: How often to try again after a lost connection, a time-out or a busy server.
        batch_size: The most rows in one request. Larger tables are sent in parts, all to one version.

    Attributes:
        session: The `requests.Session`, for headers, certificates and authentication.

    Examples:
        >>> Client("http://localhost:8501", "ctr", label="stable")
        Client('http://localhost:8501/v1/models/ctr/labels/stable')
    """

    def __init__(
        self,
        url: str,
        name: str,
        *,
        version: int | None = None,
        label: str | None = None,
        timeout: float = 30.0,
        retries: int = 2,
        batch_size: int = 1000,
    ) -> None:
        self._url, self._any_version = (
            _model_url(url, name, version, label),
            _model_url(url, name, None, None),
        )
        self._is_fixed = version is not None
        if not (timeout > 0 and retries >= 0 and 1 <= batch_size <= MAX_REQUEST_ROWS):
            raise ValueError(
                f"Client got timeout={timeout}, retries={retries} and batch_size={batch_size}. Pass a "
                f"timeout above 0, retries of 0 or more and a batch_size from 1 to {MAX_REQUEST_ROWS:,}."
            )
        self._timeout = timeout
        self._batch_size = batch_size
        self._description: Description | None = None
        self._described_at = 0.0

        # No request changes anything on the server, so POST is as safe to repeat as GET.
        retry = Retry(
            total=retries,
            allowed_methods=None,
            status_forcelist=_PASSING_FAILURES,
            backoff_factor=0.1,
            backoff_max=2.0,
            respect_retry_after_header=False,
            raise_on_status=False,
        )
        self.session = requests.Session()
        self.session.mount(self._any_version, requests.adapters.HTTPAdapter(max_retries=retry))
        # A proxy set in the environment cannot reach this machine's loopback.
        self.session.trust_env = urlsplit(url).hostname not in ("localhost", "127.0.0.1", "::1")

    def __repr__(self) -> str:
        return f"Client({self._url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.session.close()

    def predict(self, table: Table, *, behavior: Table | None = None) -> np.ndarray | pd.DataFrame:
        """Returns a float32 score for each row of a table, in row order. Other columns are ignored.

        An export with several outputs gives a DataFrame, with a column for each.

        Args:
            table: The rows. If the model reads lists, each row is sent with the others of its request.
            behavior: For a model that was trained with one, the log that each row's events are taken from.
        """

        def ask(model: Description) -> Any:
            rows, order = with_events_and_lists(table, behavior, model)
            parts = request_parts(rows, model.schema(), model.columns, self._batch_size)
            return _joined(self._call_all("serving_default", parts), model, order)

        return self._with_description(ask)

    def rank(
        self, user: Mapping[str, Any] | pd.Series | Table, candidates: Table, *, behavior: Table | None = None
    ) -> np.ndarray | pd.DataFrame:
        """Scores candidates for one user, whose columns are sent and computed once.

        Args:
            user: The user's cells by column name, or a table with one row.
            candidates: A table with the export's candidate columns. If the model reads lists, they are one.
            behavior: This user's events, in any order, with the columns of the log that was trained on.

        Returns:
            A float32 score for each candidate, in the order given, or a DataFrame as from `predict`.
        """

        def ask(model: Description) -> Any:
            if not model.candidate_columns:
                raise ValueError(
                    f"The model at {self._url} has no rank signature. Export it with "
                    "ctr.export.save(..., candidate_columns=[...]), or use predict."
                )
            if isinstance(candidates, pd.DataFrame) and not len(candidates):
                return _joined([], model)
            of_user = _user_tensors(user, behavior, model)
            rows = MAX_LIST_LENGTH + 1 if model.shown_columns else self._batch_size
            parts = request_parts(candidates, model.schema(), model.candidate_columns, rows)
            parts = _one_list(parts) if model.shown_columns else parts
            bodies = ({**of_user, **{name: values[None] for name, values in part.items()}} for part in parts)
            return _joined(self._call_all("rank", bodies), model)

        return self._with_description(ask)

    def recommend(
        self,
        events: Table | None = None,
        *,
        users: Any = None,
        k: int | None = None,
        where: Mapping[str, Any] | None = None,
        allow: Iterable[Any] | None = None,
        deny: Iterable[Any] | None = None,
        at_most: Mapping[str, int] | None = None,
    ) -> Any:
        """As `Run.recommend`, for users' ids or events. By default `k` is the one that was exported.

        A table whose rows carry their histories, as `latest_history` makes it, takes no other argument. It
        gives a list of items for each row.
        """
        if (events is None) == (users is None):
            raise ValueError("Pass the users' ids with users=, or a table of their events, but not both.")
        table = users if isinstance(users, pd.DataFrame | Mapping | str | os.PathLike | Source) else events

        def ask(model: Description) -> Any:
            histories = [column.name for column in model.user_columns if column.sequence]
            if table is not None and (model.log is None or any(map(open_table(table).has, histories))):
                if any(each is not None for each in (k, where, allow, deny, at_most)):
                    raise ValueError(
                        "Rows with their own histories take no k and no filter. Pass ids or events."
                    )
                replies = self._call_all("recommend", user_parts(table, model, self._batch_size))
                return [[item for item in items if item] for reply in replies for items in reply]
            log = self._log_of(model)
            parts = (
                lists.in_parts(without_events(pd.unique(ids_of(users))))
                if table is None
                else lists.by_events(table, model)
            )
            filters = Filters(log["k"] if k is None else k, where, allow, deny, at_most)
            names, items, scores, _ = self._top_k(list(parts), filters, model)
            return as_frame(names, items, scores, [log["recipe"]["user"], log["recipe"]["item"]])

        return self._with_description(ask)

    def similar(
        self,
        items: Iterable[Any],
        *,
        k: int | None = None,
        where: Mapping[str, Any] | None = None,
        allow: Iterable[Any] | None = None,
        deny: Iterable[Any] | None = None,
        at_most: Mapping[str, int] | None = None,
    ) -> pd.DataFrame:
        """As `Run.similar`."""
        ids = pd.unique(ids_of(items))

        def ask(model: Description) -> pd.DataFrame:
            log = self._log_of(model)
            filters = Filters(log["k"] if k is None else k, where, allow, deny, at_most)
            _, found, scores, known = self._top_k(list(lists.in_parts(after_items(ids))), filters, model)
            check_known(ids, known)
            return as_frame(ids, found, scores, [log["recipe"]["item"], "similar"])

        return self._with_description(ask)

    def _log_of(self, model: Description) -> dict[str, Any]:
        if model.log is None:
            raise ValueError(
                f"The model at {self._url} has no top_k signature. Export a run that recommends."
            )
        return model.log

    def _top_k(self, parts: list[Request], filters: Filters, model: Description) -> tuple[np.ndarray, ...]:
        """The users, their items and scores, and how many of each one's given items the catalog has."""
        shared, k = filters.request(self._log_of(model)["filters"]), filters.k
        replies = self._call_all("top_k", (lists.completed(part, shared, model) for part in parts))
        items, scores, known = (
            [row[:k] for reply in replies for row in reply[name]] for name in ("items", "scores", "known")
        )
        users = np.array([user for part in parts for user in part["user"]], object)
        return users, np.array(items, object).reshape(-1, k), np.reshape(scores, (-1, k)), np.ravel(known)

    def status(self) -> dict[int, str]:
        """The state of each version that the server knows, such as `{2: "AVAILABLE", 1: "END"}`."""
        reply = self._request("GET", self._url, "model_version_status")
        return {int(entry["version"]): entry["state"] for entry in reply["model_version_status"]}

    def metadata(self) -> dict[str, Any]:
        """The `version` that answers, and its `signatures` with their inputs and outputs."""
        reply = self._request("GET", f"{self._url}/metadata", "metadata")
        signatures = reply["metadata"]["signature_def"]["signature_def"]
        return {
            "version": int(reply["model_spec"]["version"]),
            "signatures": {name: value for name, value in signatures.items() if not name.startswith("__")},
        }

    def _with_description(self, ask: Callable[[Description], T]) -> T:
        """Calls `ask`, and starts again if a roll-out takes its version away."""
        for _ in range(_MOST_RESTARTS):
            try:
                return self._ask(ask)
            except _VersionGoneError:
                self._description = None
        return self._ask(ask)

    def _ask(self, ask: Callable[[Description], T]) -> T:
        """Calls `ask`, and once more if it failed because a new version has other columns."""
        model = self._description
        if model is None or time.monotonic() > self._described_at + _DESCRIPTION_SECONDS:
            model = self._describe()
        try:
            return ask(model)
        except (ValueError, ServingError) as error:
            if getattr(error, "status", 400) != 400 or (current := self._describe()) == model:
                raise
        return ask(current)

    def _describe(self) -> Description:
        (text,) = self._call("schema", {"request": np.array([""])})
        self._description, self._described_at = Description.from_json(text), time.monotonic()
        return self._description

    def _call_all(self, signature: str, parts: Iterable[Mapping[str, np.ndarray]]) -> list[Any]:
        """The reply to each part. Several parts name the version that is in use when they start."""
        parts = iter(parts)
        first = list(itertools.islice(parts, 2))
        if len(first) < 2 or self._is_fixed:
            return [self._call(signature, part) for part in itertools.chain(first, parts)]
        url = f"{self._any_version}/versions/{self.metadata()['version']}"
        try:
            return [self._call(signature, part, url) for part in itertools.chain(first, parts)]
        except ServingError as error:
            if error.status == 404:
                raise _VersionGoneError(str(error), 404) from None
            raise

    def _call(self, signature: str, tensors: Mapping[str, np.ndarray], model_url: str | None = None) -> Any:
        inputs = {name: values.tolist() for name, values in tensors.items()}
        body = {"signature_name": signature, "inputs": inputs}
        return self._request("POST", f"{model_url or self._url}:predict", "outputs", body)["outputs"]

    def _request(self, method: str, url: str, expected_key: str, body: object = None) -> dict[str, Any]:
        try:
            response = self.session.request(
                method, url, json=body, timeout=self._timeout, allow_redirects=False
            )
        except requests.RequestException as error:
            raise ServingError(f"No answer from {url}. Check that the server is running. ({error})") from None
        try:
            reply = response.json()
        except ValueError:
            reply = None
        reply = reply if isinstance(reply, dict) else {}
        if response.status_code == 200 and expected_key in reply:
            return reply
        reason = reply.get("error") or f"{response.text[:200]!r}, which is not TensorFlow Serving's JSON"
        raise ServingError(f"{url} answered {response.status_code}: {reason}", response.status_code)


def _joined(replies: list[Any], model: Description, order: Any = slice(None)) -> np.ndarray | pd.DataFrame:
    def scores(parts: Iterable[Any]) -> np.ndarray:
        return np.concatenate([[], *map(np.ravel, parts)], dtype=np.float32)[order]

    if len(model.outputs) == 1 and not any(isinstance(reply, dict) for reply in replies):
        return scores(replies)
    if not all(isinstance(reply, dict) and reply.keys() == set(model.outputs) for reply in replies):
        raise ValueError("The server's outputs have changed.")  # A new version: the caller asks again.
    return pd.DataFrame({name: scores(reply[name] for reply in replies) for name in model.outputs})


def _one_list(parts: Iterable[dict[str, np.ndarray]]) -> Iterator[dict[str, np.ndarray]]:
    """A list goes in one request, since its scores depend on each other."""
    first, *later = parts
    if later or len(next(iter(first.values()))) > MAX_LIST_LENGTH:
        raise ValueError(
            f"This model ranks its candidates as one list, which holds {MAX_LIST_LENGTH:,} at most."
        )
    yield first


def _user_tensors(user: Any, behavior: Table | None, model: Description) -> dict[str, np.ndarray]:
    """From a table with one row, or from a dict or Series of one user's cells."""
    columns = model.user_columns
    if isinstance(user, Mapping) or getattr(user, "ndim", None) == 1:
        cells = dict(user.items())
        needed = {column.name: cells[column.name] for column in columns if column.name in cells}
        is_table = needed and all(_is_one_row(cell) for cell in needed.values())
        user = needed if is_table else {name: [cell] for name, cell in cells.items()}
    if behavior is not None:
        user = with_own_events(user, behavior, model)
    tensors = next(request_parts(user, model.schema(), columns, rows=2))
    if len(tensors[columns[0].input]) > 1:
        raise ValueError("rank takes one user, but got a table with several rows. Call it once for each.")
    return tensors


def _is_one_row(cell: Any) -> bool:
    return (isinstance(cell, list | tuple) or getattr(cell, "ndim", 0) > 0) and len(cell) == 1


def _model_url(url: str, name: str, version: int | None, label: str | None) -> str:
    if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname:
        raise ValueError(
            f"The URL is {url!r}. Pass the server's REST address, such as 'http://localhost:8501'."
        )
    if version is not None and label is not None:
        raise ValueError(f"Client got version={version} and label={label!r}. Pass one or the other.")
    path = f"/v1/models/{quote(name, safe='')}"
    url = url.rstrip("/").removesuffix(path) + path
    if version is not None:
        return f"{url}/versions/{int(version)}"
    return url if label is None else f"{url}/labels/{quote(label, safe='')}"
