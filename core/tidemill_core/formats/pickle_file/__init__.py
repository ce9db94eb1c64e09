"""Pickled pairs."""
