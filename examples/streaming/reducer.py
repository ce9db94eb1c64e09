#!/usr/bin/env python3
"""Print each word with the ids of its documents. Lines arrive sorted by word."""

import sys
from itertools import groupby

pairs = (line.rstrip("\n").split("\t", 1) for line in sys.stdin)
for word, group in groupby(pairs, key=lambda pair: pair[0]):
    document_ids = sorted({document_id for _, document_id in group})
    print(f"{word}\t{','.join(document_ids)}")
