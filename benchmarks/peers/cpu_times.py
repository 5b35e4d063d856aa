"""cpu_times.py ARGUMENT...: runs tokenmill, and prints the CPU seconds of it and of its workers."""

import os

from tokenmill.cli.main import main

main()
times = os.times()
print(times.user + times.system, times.children_user + times.children_system)
