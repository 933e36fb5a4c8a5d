"""Searches models and settings within a time."""
