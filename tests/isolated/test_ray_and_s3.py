"""A real two-node Ray cluster and moto's S3 server. test_cluster.py runs this on loopback."""

import json
import logging
import os
import random
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from isolate import interfaces_up

assert interfaces_up() == ["lo"]

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import ray
from edited_recipe import write_recipe
from manual import NEEDS_A_CLUSTER, enter_sample, run_page
from moto.server import ThreadedMotoServer
from ray.cluster_utils import Cluster
from support import command, ids_of, prose, write_jsonl
from tiny_scorers import fasttext_model

import tokenmill
from tokenmill import TokenmillError, fs
from tokenmill.dedup import search
from tokenmill.jobs.start import open_pool
from tokenmill.jobs.task import Needs, Task
from tokenmill.store.lock import locked
from tokenmill.store.reader import _open

PARTS = {"part_bytes": 8000}


@pytest.fixture(scope="module")
def s3():
    server, rng = ThreadedMotoServer("127.0.0.1", 0, verbose=False), random.Random(0)
    logging.getLogger("werkzeug").disabled = True
    server.start()
    app, state = server._server.app, SimpleNamespace(rate=0, injected=0)

    def unreliable(environ, respond):
        if rng.random() >= state.rate:
            return app(environ, respond)
        state.injected += 1
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        # The client retries the first two by itself, and gives up on the third.
        status, code = rng.choice(
            [("500 x", "InternalError"), ("503 x", "SlowDown"), ("409 x", "OperationAborted")][
                : 2 + ("/shards/" in environ["PATH_INFO"])
            ]
        )
        respond(status, [("Content-Type", "application/xml")])
        return [f"<Error><Code>{code}</Code><Message>injected</Message></Error>".encode()]

    server._server.app = unreliable
    os.environ["AWS_ENDPOINT_URL"] = "http://{}:{}".format(*server.get_host_and_port())
    state.files = fsspec.filesystem("s3", use_listings_cache=False, skip_instance_cache=True)
    state.files.mkdir("bucket")
    yield state
    server.stop()


@pytest.fixture(scope="module")
def cluster(s3):
    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
    cluster = Cluster(True, head_node_args=node | {"include_dashboard": False, "num_gpus": 1})
    cluster.second = lambda: cluster.add_node(**node)
    cluster.second()
    yield cluster
    cluster.shutdown()


@pytest.fixture(scope="module")
def expected(s3, bpe, tmp_path_factory):
    """The shards of a local build of the inputs that are also at s3://bucket/in."""
    folder = tmp_path_factory.mktemp("local")
    write_jsonl(folder / "in" / "a.jsonl", prose(700))
    pq.write_table(
        pa.table({"text": prose(200, 1)}), folder / "in" / "b.parquet", row_group_size=50
    )
    s3.files.put(f"{folder}/in", "bucket/in", recursive=True)
    corpus = tokenmill.build(folder / "in", folder / "out", bpe, **PARTS)
    return SimpleNamespace(corpus=corpus, folder=folder, shards=shards(f"{folder}/out"))


def shards(url):
    files, path = fsspec.url_to_fs(url, use_listings_cache=False)
    parts = json.loads(files.cat(f"{path}/manifest.json"))["parts"]
    return [
        files.cat(f"{path}/shards/{shard['name']}") for part in parts for shard in part["shards"]
    ]


def wait_for_parts(s3, name, count):
    deadline = time.monotonic() + 60
    while len(s3.files.find(f"bucket/{name}/parts")) < count:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_s3_to_s3_with_failing_requests(s3, cluster, expected, bpe):
    s3.rate = 0.08
    try:
        tokenmill.build("s3://bucket/in", "s3://bucket/flaky", bpe, ray=cluster.address, **PARTS)
    finally:
        s3.rate = 0
    assert (
        shards("s3://bucket/flaky") == expected.shards
        and len(expected.shards) > 15
        and s3.injected > 5
    )


def test_records_in_memory_are_built_on_two_nodes_into_s3(s3, cluster, expected, bpe):
    for texts in (["An earlier text."], prose(700)):
        records = ({"text": text} for text in texts)
        corpus = tokenmill.build(
            records, "s3://bucket/objects", bpe, ray=cluster.address, overwrite=True, **PARTS
        )
    assert ids_of(corpus) == ids_of(expected.corpus[:700]) and len(corpus.manifest["parts"]) > 1
    assert len(s3.files.find("bucket/objects/inputs")) == 1


def test_edits_on_two_nodes_into_s3_give_the_local_shards(s3, cluster, bpe, tmp_path):
    recipe = write_recipe(tmp_path, bpe, 60)
    tokenmill.build(recipe, tmp_path / "out", workers=1)
    tokenmill.build(recipe, "s3://bucket/edited", ray=cluster.address)
    assert shards("s3://bucket/edited") == shards(f"{tmp_path}/out")
    assert not any("scratch" in name for name in s3.files.find("bucket/edited"))


def test_annotating_on_two_nodes_gives_the_local_columns(s3, cluster, expected, bpe, monkeypatch):
    options = {"language": True, "columns": {"size": lambda texts: list(map(len, texts))}}
    options |= {"near_duplicates": True, "quality": True}
    monkeypatch.setattr(search, "BLOCK", 400)  # so that the comparing is shared out too
    monkeypatch.setattr(search, "RANGE", 1000)
    remote = tokenmill.build("s3://bucket/in", "s3://bucket/annotated", bpe, workers=1, **PARTS)
    tokenmill.annotate(expected.corpus, **options)  # first, or each node would compile too
    tokenmill.annotate(remote, ray=cluster.address, **options)
    for name in ("size", "language.code", "quality.top_2gram", "near.signature", "near.group"):
        assert remote.column(name).tolist() == expected.corpus.column(name).tolist()


def test_scores_from_a_model_and_a_file_on_s3_are_the_local_ones(s3, cluster, bpe, tmp_path):
    records = [{"id": number, "text": text} for number, text in enumerate(prose(90))]
    write_jsonl(tmp_path / "in" / "a.jsonl", records)
    write_jsonl(tmp_path / "in" / "s.jsonl", [{"id": n, "edu": -n} for n in range(90)][::-1])
    model = fasttext_model(tmp_path / "in" / "m.bin")
    s3.files.put(f"{tmp_path}/in", "bucket/scoring", recursive=True)
    there = "s3://bucket/scoring"
    corpus = tokenmill.build(f"{there}/a.jsonl", "s3://bucket/scored", bpe, keep=["id"], **PARTS)
    columns = {"hq": f"fasttext:{there}/m.bin#__label__hq", "edu": f"{there}/s.jsonl#edu"}
    tokenmill.annotate(corpus, columns=columns, ray=cluster.address)
    tokenmill.annotate(corpus, columns={"local": f"fasttext:{model}#__label__hq"})
    assert corpus.column("hq").tolist() == corpus.column("local").tolist()
    assert corpus.column("edu").tolist() == [-number for number in range(90)]


def test_a_task_that_wants_a_gpu_runs_only_where_there_is_one(cluster):
    class ReportGpu(Task):
        def needs(self, items):
            return Needs(gpu=True)

        def run(self, item, advance):
            return os.environ["CUDA_VISIBLE_DEVICES"]

    items = [SimpleNamespace(size=1)] * 2
    with open_pool(ReportGpu(), items, ray=cluster.address) as pool:
        assert pool.workers == 1 and list(pool.map_in_order(items, lambda _: None)) == ["0", "0"]


def test_two_nodes_export_to_s3_and_saved_rows_are_read_from_there(
    s3, cluster, expected, bpe, tmp_path
):
    corpus = tokenmill.build("s3://bucket/in", "s3://bucket/source", bpe, workers=1, **PARTS)
    ray.init(cluster.address)
    try:
        for format in ("megatron", "jsonl"):
            options = {"shuffle": True, "sharded": True, "shard_tokens": 12_000}
            tokenmill.export(corpus, f"s3://bucket/{format}", format, ray="auto", **options)
            tokenmill.export(expected.corpus, tmp_path / format, format, **options)
            paths = sorted((tmp_path / format).glob("train*"))
            assert len(paths) > 2
            assert all(s3.files.cat(f"bucket/{format}/{p.name}") == p.read_bytes() for p in paths)
    finally:
        ray.shutdown()
    corpus.pack(64).save("s3://bucket/a.rows")
    row = tokenmill.load_rows("s3://bucket/a.rows")[7]
    assert row["input_ids"].tolist() == expected.corpus.pack(64)[7]["input_ids"].tolist()


def test_a_corpus_on_s3_is_read_inspected_verified_and_exported(
    s3, expected, bpe, cli, tmp_path, monkeypatch
):
    monkeypatch.setenv("TOKENMILL_CACHE", str(tmp_path / "cache"))
    url = "s3://bucket/plain"
    corpus = tokenmill.build("s3://bucket/in/*", url, bpe, **PARTS)
    assert (
        json.loads(cli("inspect", url, "--json").out)["documents"] == 900
        and not (tmp_path / "cache").exists()
    )
    assert ids_of(corpus) == ids_of(expected.corpus) and corpus[699].origin == (
        "in",
        "s3://bucket/in/a.jsonl",
        700,
    )
    assert (
        "every part was already built"
        in cli("build", "s3://bucket/in", "-o", url, "--tokenizer", bpe, "--part-bytes", 8000).out
    )
    cli("verify", url)
    cli("inspect", url, "--show", 1)
    cli("export", url, "-o", "x", "--format", "nanogpt")
    assert (tmp_path / "x" / "train.bin").stat().st_size == 2 * corpus.lengths.sum()
    assert b"dummy-" not in s3.files.cat("bucket/plain/manifest.json")
    name = corpus.manifest["parts"][0]["shards"][0]["name"]
    s3.files.pipe(f"bucket/plain/shards/{name}", b"\xff\xff" + expected.shards[0][2:])
    assert name in cli("verify", url, fails=True).err
    monkeypatch.setenv("TOKENMILL_CACHE", str(tmp_path / "empty"))
    _open.clear()
    with pytest.raises(TokenmillError, match="checksum"):
        tokenmill.Corpus(url)[0]
    with locked(url), pytest.raises(TokenmillError, match="Another run"):
        tokenmill.build("s3://bucket/in", url, bpe)


@pytest.mark.parametrize("first_on_ray", [True, False])
def test_a_killed_driver_resumes_on_the_other_side(first_on_ray, s3, cluster, expected, bpe):
    name = f"killed-{first_on_ray}"
    build = command(
        "build",
        "s3://bucket/in",
        "-o",
        f"s3://bucket/{name}",
        "--tokenizer",
        bpe,
        "--part-bytes",
        8000,
    )
    on_ray = [*build, "--ray", cluster.address]
    process = subprocess.Popen(on_ray if first_on_ray else build)
    wait_for_parts(s3, name, 3)
    process.send_signal(signal.SIGKILL)
    assert process.wait() == -signal.SIGKILL and not s3.files.exists(f"bucket/{name}/manifest.json")
    done = subprocess.run(build if first_on_ray else on_ray, capture_output=True, text=True)
    assert "already built" in done.stdout, done.stderr
    assert shards(f"s3://bucket/{name}") == expected.shards


def test_a_bad_record_gives_the_local_message_and_is_not_retried(cluster, bpe, tmp_path):
    path, messages = write_jsonl(tmp_path / "a.jsonl", [*prose(99), "bad"]), []

    def text(record):
        if record["text"] == "bad":
            with open(f"{tmp_path}/tries", "a") as tries:
                tries.write("x")
            raise KeyError("no")
        return record["text"]

    for address in (None, cluster.address):
        with pytest.raises(TokenmillError, match="line 100") as error:
            tokenmill.build(path, tmp_path / "out", bpe, template=text, ray=address, **PARTS)
        messages.append(str(error.value))
    assert messages[0] == messages[1] and (tmp_path / "tries").read_text() == "xx"


def test_a_path_that_only_the_driver_sees_is_named(cluster, bpe, tmp_path):
    (tmp_path / "private").mkdir()
    script = 'mount -t tmpfs none private && echo hello > private/a.txt && exec "$@"'
    build = command(
        "build", "private/a.txt", "-o", "out", "--tokenizer", bpe, "--ray", cluster.address
    )
    done = subprocess.run(
        ["unshare", "-m", "sh", "-c", script, "-", *build],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert f"cannot see {tmp_path}/private/a.txt" in done.stderr and "Traceback" not in done.stderr


def test_a_node_removed_midway(s3, cluster, expected, bpe):
    def slowly(record):
        time.sleep(0.01)
        return record["text"]

    ray.init(cluster.address)
    try:
        with ThreadPoolExecutor() as threads:
            building = threads.submit(
                tokenmill.build,
                "s3://bucket/in",
                "s3://bucket/lost",
                bpe,
                template=slowly,
                ray="auto",
                **PARTS,
            )
            wait_for_parts(s3, "lost", 4)
            cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
            assert not building.done()
            building.result(timeout=180)
    finally:
        ray.shutdown()
    assert shards("s3://bucket/lost") == expected.shards


def test_ray_local_starts_its_own(expected, bpe, tmp_path):
    build = command(
        "build", expected.folder / "in", "-o", tmp_path, "--tokenizer", bpe, "--part-bytes", 8000
    )
    subprocess.run([*build, "--ray", "local"], check=True)
    assert shards(str(tmp_path)) == expected.shards


def test_folder_markers_are_not_files(s3, bpe, tmp_path, caplog):
    client = s3.files
    client.pipe("bucket/marked/sub/a.jsonl", b'{"text": "a"}')
    for key in ("marked/", "marked/sub/", "marked/old.jsonl/", "marked/sub_$folder$"):
        client.call_s3("put_object", Bucket="bucket", Key=key, Body=b"")
    for path in ("marked", "marked/", "marked/**/*.jsonl", "marked/*"):
        assert len(tokenmill.build(f"s3://bucket/{path}", tmp_path / "out", bpe)) == 1
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_the_parts_of_an_upload_are_of_one_size_as_r2_demands(s3):
    with fs.NewFile("s3://bucket/large") as file:
        for _ in range(5):
            file.write(bytes(33 << 20))
        file.commit()
    sizes = [
        s3.files.call_s3("head_object", Bucket="bucket", Key="large", PartNumber=n)["ContentLength"]
        for n in (1, 2, 3)
    ]
    assert sizes == [50 << 20] * 3


def test_the_manuals_page_on_ray_and_s3(s3, cluster, bpe, tmp_path, monkeypatch):
    enter_sample(tmp_path, monkeypatch)
    shutil.copytree(bpe, "openai-community/gpt2")  # no hub can be reached from here
    s3.files.put("web", "bucket/web", recursive=True)
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    run_page(NEEDS_A_CLUSTER)
