"""The one event log: sorted once, with histories, splits and each user's latest events."""
