"""Runs other trainers, each from an environment of its own."""
