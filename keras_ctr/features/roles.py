"""Which columns of a schema describe the request, and which its candidates."""

from collections.abc import Iterable, Sequence

from keras_ctr.features.base import with_time_columns
from keras_ctr.features.schema import Schema


def split_state_and_candidates(
    schema: Schema, candidate_columns: Iterable[str]
) -> tuple[list[str], list[str]]:
    """The state's columns and the candidates', each in the schema's order.

    A derived column is the candidates' if any of its sources is, whether it is listed or not.
    """
    if isinstance(candidate_columns, str) or not isinstance(candidate_columns, Iterable):
        raise ValueError(f"candidate_columns is {candidate_columns!r}. Pass a list, such as ['item_id'].")
    listed = list(candidate_columns)
    chosen = [column for column in listed if not schema._column(column).sources]  # refuses an unknown name
    chosen += [kind.of for kind in schema.values() if kind.is_shown]  # type: ignore[attr-defined]
    chosen += [column for column in schema if set(schema[column].sources) & set(chosen)]
    state = [column for column in schema if column not in chosen]
    if not chosen or not state:
        raise ValueError(
            f"candidate_columns is {listed}, but must name some of {schema.raw_columns} and leave at least "
            "one for the state. List the columns that differ between the candidates of one request."
        )
    compared = {other for name in schema for other in schema[name].compared(name)}
    for column in (column for column in listed if column in compared and schema[column].is_list):
        raise ValueError(f"All candidates of a request share {column!r}. Drop it from candidate_columns.")
    for columns in schema.sequences.values():
        raw = [column for column in columns if not schema[column].sources]
        columns = list(dict.fromkeys(with_time_columns(raw, schema)))
        if len({column in chosen for column in columns}) > 1:
            raise ValueError(
                f"Columns {columns} are parallel histories, but only some are in candidate_columns. "
                "List all of them or none."
            )
    return state, [column for column in schema if column in chosen]


def check_two_sided(schema: Schema, item_columns: Sequence[str]) -> None:
    for name, column in schema.items():
        if len({source in item_columns for source in column.sources}) > 1:
            raise ValueError(
                f"Column {name!r} is derived from {list(column.sources)}, which belong to both the user and "
                "the item, and each tower sees only one side. Leave it out of the retriever's schema."
            )
