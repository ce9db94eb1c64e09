"""Document statistics from JSON input, with a mapper that keeps state and so is interpreted."""

from mrjob.job import MRJob
from mrjob.protocol import JSONValueProtocol


class DocumentLengths(MRJob):
    INPUT_PROTOCOL = JSONValueProtocol

    def mapper_init(self):
        self.word_count = 0

    def mapper(self, _, document):
        words = document[1].split()
        self.word_count += len(words)
        for word in set(words):
            yield word, len(words)

    def mapper_final(self):
        self.increment_counter("documents", "words", self.word_count)

    def reducer(self, word, lengths):
        lengths = list(lengths)
        yield word, {"documents": len(lengths), "mean_length": sum(lengths) / len(lengths)}


if __name__ == "__main__":
    DocumentLengths.run()
