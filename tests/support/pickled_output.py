"""Reads an output of `tm.Pickle` by part, so that tests can check partitioning."""

from pathlib import Path

from tidemill_core.formats.pickle_file.format import load_pairs


def read_parts(output):
    return [list(load_pairs(path)) for path in sorted(Path(output).glob("part-*"))]
