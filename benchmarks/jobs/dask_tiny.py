"""Word count as a whole Dask script. Arguments: the input and the output."""

import sys

import dask.bag
from distributed import Client

if __name__ == "__main__":
    input_path, output_path = sys.argv[1:]
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None):
        counts = dask.bag.read_text(input_path).map(str.split).flatten().frequencies()
        lines = counts.map(lambda pair: f"{pair[0]}\t{pair[1]}")
        lines.to_textfiles(f"{output_path}/part-*", last_endline=True)
