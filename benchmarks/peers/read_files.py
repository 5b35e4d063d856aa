"""read_files.py FOLDER: list a folder's files with their sizes, and read them in two processes.

It tokenizes nothing, so its time is what the file system alone adds to a build of small files.
"""

import os
import sys

paths = [f"{folder}/{name}" for folder, _, names in os.walk(sys.argv[1]) for name in names]
sizes = [os.stat(path).st_size for path in paths]
child = os.fork()
for path, size in list(zip(paths, sizes, strict=True))[bool(child) :: 2]:
    descriptor = os.open(path, os.O_RDONLY)
    os.read(descriptor, size + 1)
    os.close(descriptor)
if child:
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
