"""Plumbing that every part shares: argument checks, atomic writes and format versions."""

__version__ = "0.1.0"
