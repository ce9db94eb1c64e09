"""A Streaming mapper, written for speed: bytes, and one write for each line."""

import sys

write = sys.stdout.buffer.write
for line in sys.stdin.buffer:
    if words := line.split():
        write(b"\t1\n".join(words) + b"\t1\n")
