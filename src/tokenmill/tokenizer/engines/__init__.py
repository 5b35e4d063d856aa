"""What turns text into ids: the reference, and the fast engines that are checked against it."""
