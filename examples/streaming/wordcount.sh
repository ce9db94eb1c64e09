#!/bin/sh
# Count words with no script at all. Run: examples/streaming/wordcount.sh books/ out/counts
tidemill streaming -input "$1" -output "$2" -mapper "tr -s ' ' '\n'" -reducer "uniq -c"
