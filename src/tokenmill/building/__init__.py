"""Building a corpus: the job for one part, and running it for all of them."""
