"""The stored dataset, and reading it back. `docs/formats.md` describes its files."""
