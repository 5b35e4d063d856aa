"""load_from_s3.py CORPUS CACHE METHOD: the bytes and requests of one epoch, from moto's S3."""

import logging
import os
import sys
from pathlib import Path

import fsspec
from moto.server import ThreadedMotoServer

import tokenmill

corpus, cache, method = sys.argv[1:]
size = sum(path.stat().st_size for path in Path(corpus, "shards").iterdir())
logging.getLogger("werkzeug").disabled = True
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
os.environ["AWS_ENDPOINT_URL"] = "http://{}:{}".format(*server.get_host_and_port())
os.environ |= {"TOKENMILL_CACHE": cache, "TOKENMILL_CACHE_GB": str(size / 4e9)}
files = fsspec.filesystem("s3")
files.mkdir("bucket")
files.put(corpus, "bucket/corpus", recursive=True)
sent = []
app = server._server.app


def counting(environment, respond):
    body = b"".join(app(environment, respond))
    sent.append(len(body))
    return [body]


server._server.app = counting
options = {"method": "best-fit", "by_shard": True} if method == "by_shard" else {"method": method}
rows = tokenmill.Corpus("s3://bucket/corpus").pack(2048, **options)
for _ in tokenmill.Loader(rows, batch_size=8, shuffle="blocks"):
    pass
print("result", sum(sent) / size, len(sent))
server.stop()
