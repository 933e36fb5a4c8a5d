"""A run folder: its settings, vocabularies, history and checkpoints. `docs/formats.md` describes the files."""
