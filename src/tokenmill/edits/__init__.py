"""Changes to text before it is tokenized. These modules work on strings, and do no I/O."""
