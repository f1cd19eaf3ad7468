"""The sources of candidates. A new one is a file here, and a line in `SOURCES`."""

from keras_ctr.recommend.sources.base import Source
from keras_ctr.recommend.sources.content import SimilarCategories, SimilarText
from keras_ctr.recommend.sources.embeddings import SamePeriod, SameTaste, SimilarVectors
from keras_ctr.recommend.sources.neighbours import Follows, FollowsLater, Precedes, SharesUsers
from keras_ctr.recommend.sources.next_item import NextItem
from keras_ctr.recommend.sources.own_actions import OwnActions
from keras_ctr.recommend.sources.own_items import OwnItems
from keras_ctr.recommend.sources.popular import Popular

__all__ = ["SOURCES", "NextItem", "Popular", "Source"]

SOURCES: dict[str, type[Source]] = {
    "follows": Follows,
    "follows_later": FollowsLater,
    "precedes": Precedes,
    "shares_users": SharesUsers,
    "next_item": NextItem,
    "same_taste": SameTaste,
    "same_period": SamePeriod,
    "similar_text": SimilarText,
    "similar_categories": SimilarCategories,
    "similar_vectors": SimilarVectors,
    "own_items": OwnItems,
    "own_actions": OwnActions,
    "popular": Popular,
}
