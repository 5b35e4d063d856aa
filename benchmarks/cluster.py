"""A build on a running Ray cluster beside the local one, and a driver with 100,000 parts.

Ray must be kept from the network:
    unshare -rn python tests/isolate.py python benchmarks/cluster.py DATA
"""

import os
import sys

from harness import Bench, describe, header, peer, row


def ray(bench: Bench) -> None:
    if not os.environ.get("TOKENMILL_TEST_ISOLATED"):
        sys.exit(__doc__)
    from ray.cluster_utils import Cluster

    node = {
        "num_cpus": 2,
        "node_ip_address": "127.0.0.1",
        "include_dashboard": False,
        "object_store_memory": 10**8,
    }
    cluster, build = (
        Cluster(True, head_node_args=node),
        bench.build(bench.data / "code.jsonl", bench.tokenizer("gpt2")),
    )
    bench.waits_for_orphans = False  # the cluster's processes are ours too, and do not end
    try:
        local, on_ray = bench.compare(build, [*build, "--ray", cluster.address])
    finally:
        cluster.shutdown()
    header("code.jsonl", "local", "on Ray", "time")
    row(
        "GPT-2",
        f"{local.seconds:.1f} s",
        f"{on_ray.seconds:.1f} s",
        f"{on_ray.seconds / local.seconds:.2f}x",
    )


def many_parts(bench: Bench) -> None:
    timing = bench.once(peer("simulate", bench.out, bench.tokenizer("gpt2")))
    header("parts", "most tasks in flight", "driver", "manifest", "opens in")
    parts, most, size, seconds = timing.output.rpartition("result ")[2].split()
    row(f"{int(parts):,}", most, timing, f"{int(size) / 1e6:.0f} MB", f"{float(seconds):.2f} s")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (many_parts, ray)}
    bench = Bench(__doc__, cases)
    describe("ray")
    for name in bench.cases:
        cases[name](bench)
