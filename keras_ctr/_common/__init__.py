"""Plumbing that every part shares: argument checks, atomic writes and format versions."""
