"""Measurements of speed and quality. Each module with a `main` is a command; docs/results.md has their output."""
