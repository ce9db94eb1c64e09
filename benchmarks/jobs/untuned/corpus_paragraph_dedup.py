"""Filter the paragraphs of a training corpus by quality, and keep one copy of each duplicate."""

import hashlib
import re
import unicodedata

import tidemill as tm

PUNCTUATION_PATTERN = re.compile(r"[^\w\s]")
BLOCKED_PHRASES = ("lorem ipsum", "enable javascript", "all rights reserved")
MIN_WORD_COUNT = 8
MIN_DISTINCT_WORD_RATIO = 0.5


def fingerprint_paragraph(offset, line):
    document_id, _, text = line.partition("\t")
    folded_text = unicodedata.normalize("NFKC", text).casefold()
    words = PUNCTUATION_PATTERN.sub("", folded_text).split()
    if len(words) < MIN_WORD_COUNT or len(set(words)) < MIN_DISTINCT_WORD_RATIO * len(words):
        return
    normalized_text = " ".join(words)
    if any(phrase in normalized_text for phrase in BLOCKED_PHRASES):
        return
    digest = hashlib.blake2b(normalized_text.encode(), digest_size=16).digest()
    yield digest, (document_id, text.strip(), 1)


def merge_duplicates(left, right):
    document_id, text, _ = min(left, right)
    return document_id, text, left[2] + right[2]


def key_by_document(digest, paragraph):
    document_id, text, copy_count = paragraph
    return document_id, (copy_count, text)


job = tm.read().flat_map(fingerprint_paragraph).reduce_by_key(merge_duplicates).map(key_by_document)


def run_in_pyspark(spark, input_path):
    return (
        spark.textFile(input_path, 2)
        .flatMap(lambda line: fingerprint_paragraph(None, line))
        .reduceByKey(merge_duplicates, 2)
        .map(lambda pair: key_by_document(*pair))
        .map(lambda pair: f"{pair[0]}\t{pair[1][0]}\t{pair[1][1]}")
    )
