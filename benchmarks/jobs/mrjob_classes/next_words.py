"""The most frequent successor of each word: two steps, with tuples as keys and as values."""

from mrjob.job import MRJob
from mrjob.step import MRStep


class NextWords(MRJob):
    def emit_bigrams(self, _, line):
        words = line.split()
        for index in range(1, len(words)):
            yield (words[index - 1], words[index]), 1

    def count_bigram(self, bigram, counts):
        yield bigram[0], (sum(counts), bigram[1])

    def select_successor(self, word, candidates):
        yield word, max(candidates)

    def steps(self):
        return [
            MRStep(mapper=self.emit_bigrams, reducer=self.count_bigram),
            MRStep(reducer=self.select_successor),
        ]


if __name__ == "__main__":
    NextWords.run()
