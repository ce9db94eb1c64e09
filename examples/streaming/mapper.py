#!/usr/bin/env python3
"""Print each word with its document's id. An input line is a JSON array, `[id, text]`.

Run: tidemill streaming -input documents.jsonl -output out/index \
         -files examples/streaming/mapper.py,examples/streaming/reducer.py \
         -mapper mapper.py -reducer reducer.py
"""

import json
import sys

for line in sys.stdin:
    if line.strip():
        document_id, text = json.loads(line)
        for word in set(text.split()):
            print(f"{word}\t{document_id}")
        print("reporter:counter:index,documents,1", file=sys.stderr)
