"""Writing a corpus in the formats that trainers read, one file for each."""
