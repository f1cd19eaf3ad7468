"""The rows of an update."""

from collections.abc import Mapping

from keras_ctr.data.planning import Plan
from keras_ctr.data.training_rows import TrainingRows, timeline_of
from keras_ctr.events.timeline import Past
from keras_ctr.features.dependence import Dependence, dependence_of
from keras_ctr.runs.reader import RunReader
from keras_ctr.runs.seen_rows import SEEN, sift
from keras_ctr.runs.tables import CATALOG, open_like
from keras_ctr.tables import Source, Table
from keras_ctr.tables.parsed import parsed_once


def later_rows(
    reader: RunReader, tables: Mapping[str, Table | None], earlier: Table | None
) -> tuple[TrainingRows, Source]:
    """The rows of `tables` that the run has not had, and its `SEEN` table once it has had them too."""
    recipe, schema = reader.recipe, reader.schema
    files = {name: open_like(each, recipe.file_options) for name, each in tables.items() if each is not None}
    given = {name: reader.open(parsed_once(each)) for name, each in files.items()}
    past = reader.earlier(earlier, given["train"])
    given["train"], seen = sift(given["train"], recipe, schema, reader.tables)
    for name in given.keys() - {"train"}:
        given[name] = sift(given[name], recipe, schema, {**reader.tables, SEEN: seen}).new
    if CATALOG in reader.tables or recipe.negatives:  # A recommender counts the whole log afresh.
        past = (past or Past())._replace(stock=reader.tables.get(CATALOG), everyone=True)
    timeline = timeline_of(given, recipe, schema, past)
    if timeline:
        reader.check_fit(timeline, past)
    dependence = Dependence() if timeline else dependence_of(given["train"], schema, recipe.label)
    return TrainingRows(given, Plan(recipe, dict(schema), [], {}, set(), dependence, {}), timeline), seen
