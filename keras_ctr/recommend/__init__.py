"""From a log to lists: sources shortlist the catalog for a history, and a ranker orders the shortlist."""
