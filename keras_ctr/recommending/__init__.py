"""From a user to the best items of a catalog, and how good those lists are."""
