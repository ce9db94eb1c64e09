"""A Streaming reducer or combiner that adds up each word's counts."""

import sys


def main() -> None:
    write = sys.stdout.buffer.write
    current, total = None, 0
    for line in sys.stdin.buffer:
        word, _, count = line.partition(b"\t")
        if word != current:
            if current is not None:
                write(b"%b\t%d\n" % (current, total))
            current, total = word, 0
        total += int(count)
    if current is not None:
        write(b"%b\t%d\n" % (current, total))


main()
