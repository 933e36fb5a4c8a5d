"""Reads users' files, and makes a dataset or a split of them."""
