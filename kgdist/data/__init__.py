"""Users' files, the dataset that import makes of them, and reading it back."""
