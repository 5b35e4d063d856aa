"""From lengths to a plan of rows. NumPy only, and no I/O."""
