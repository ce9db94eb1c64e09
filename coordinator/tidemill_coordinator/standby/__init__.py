"""Coordinators that share a PostgreSQL journal: one is active, and the others stand by."""
