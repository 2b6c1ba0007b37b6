"""From a table and its images to an augmenter: evidence, the ladder of families, readers and figures."""
