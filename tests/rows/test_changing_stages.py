"""Random recipes with subsets, copies and stages that differ, against a slow and obvious model.

The model counts how often each token has been served, one row at a time.
"""

import json
import pickle
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support import prose, toml, write_jsonl

import tokenmill
from tokenmill import Corpus, TokenmillError

CONDITIONS = {
    "score>=2": lambda record: record["score"] >= 2,
    "score<4": lambda record: record["score"] < 4,
    "score==0 or score>=4": lambda record: record["score"] in (0, 4, 5),
    "tokens>20": lambda record: record["tokens"] > 20,
}


@pytest.fixture(scope="module")
def stored(bpe, tmp_path_factory):
    """A folder with a corpus of two sources, and each of its records by (source, line)."""
    folder, rng = tmp_path_factory.mktemp("run"), random.Random(0)
    records = {}
    for name, count in (("web", 90), ("code", 40)):
        texts = [f"{name} {n} {t[: rng.choice([25, 60, 200])]}" for n, t in enumerate(prose(count))]
        own = [{"text": text, "score": line % 6} for line, text in enumerate(texts)]
        write_jsonl(folder / f"{name}.jsonl", own)
        records |= {(name, line): record for line, record in enumerate(own, 1)}
    for document in tokenmill.build(write(folder, {}), tokenizer=bpe):
        records[origin(document)]["tokens"] = len(document.ids)
    return folder, records


def write(folder, recipe):
    given = {source["name"]: source for source in recipe.get("sources", ())}
    sources = {name: {"name": name, "path": f"{name}.jsonl"} for name in ("web", "code")}
    sources = {name: sources.get(name, {}) | given.get(name, {}) for name in sources | given}
    recipe = {"output": "out", "keep": ["score"], **recipe, "sources": list(sources.values())}
    (folder / "r.toml").write_text(toml(recipe))
    return folder / "r.toml"


def origin(document):
    return document.origin.source, document.origin.line


def random_recipe(rng, with_copies=False):
    def condition():
        return [rng.choice(sorted(CONDITIONS))]

    sources = [{"name": "web"}, {"name": "code"}]
    for name in ("best", "other")[: rng.randint(0, 2)]:
        sources.append({"name": name, "from": "web", "where": condition()})
    if with_copies:
        sources[1]["copies"] = rng.choice([2, {"score==0": 0, "score>=4": 3}])
    names = [source["name"] for source in sources]
    stages = []
    for number in range(rng.randint(2, 4)):
        weights = {
            name: rng.randint(1, 4) for name in rng.sample(names, rng.randint(1, len(names)))
        }
        stage = {"name": f"s{number}", "tokens": rng.choice([700, 1500, 6000]), "weights": weights}
        stage |= {"seq_len": rng.choice([8, 16, 48])} if rng.random() < 0.5 else {}
        stage |= {"packing": rng.choice(["best-fit", "pad"])} if rng.random() < 0.3 else {}
        stage |= {"where": ["score!=3"]} if rng.random() < 0.3 else {}
        stages.append(stage)
    recipe = {"seq_len": 16, "seed": rng.randrange(9), "validation": rng.choice([0, 0.1])}
    schedule = {"shuffle": rng.choice([True, True, False, "blocks", "rows", "documents"])}
    return recipe | {"schedule": schedule, "sources": sources, "stages": stages}


def members(records, source, stage, held_out):
    """Return each document that a source has in a stage, with its number of copies."""
    found = {}
    for key, record in records.items():
        if key[0] != source.get("from", source["name"]) or key in held_out:
            continue
        if not all(CONDITIONS[text](record) for text in source.get("where", ())):
            continue
        if "where" in stage and record["score"] == 3:
            continue
        copies = source.get("copies", 1)
        if isinstance(copies, dict):
            copies = {0: 0, 4: 3, 5: 3}.get(record["score"], 1)
        if copies:
            found[key] = copies
    return found


def contents(rows):
    return [[(origin(d), s, n) for d, s, n in rows.documents(row)] for row in range(len(rows))]


@pytest.mark.parametrize("seed", range(30))
def test_a_random_run_has_its_shares_and_repeats_nothing_early(seed, stored, tmp_path):
    folder, records = stored
    recipe = random_recipe(random.Random(seed), with_copies=seed % 3 == 0)
    path = write(folder, recipe)
    run = tokenmill.schedule(path)
    held_out = {
        key for rows in run.validation.values() for row in contents(rows) for key, *_ in row
    }
    assert held_out == records.keys() - set(map(origin, Corpus(path)))
    assert bool(held_out) == bool(recipe["validation"])

    sources = {source["name"]: source for source in recipe["sources"]}
    served = {key: np.zeros(record["tokens"], int) for key, record in records.items()}
    names, rows = run.source_names(np.arange(len(run))), contents(run)
    for stage, account in zip(recipe["stages"], run.stages, strict=True):
        own = {name: members(records, sources[name], stage, held_out) for name in stage["weights"]}
        length, tokens = stage.get("seq_len", 16), Counter()
        for row in range(account.first_row, account.first_row + account.rows):
            copies = own[names[row]]
            least = min(served[key].min() // count for key, count in copies.items())
            for key, start, size in rows[row]:
                assert key in copies
                assert (served[key][start : start + size] // copies[key] == least).all()
                served[key][start : start + size] += 1
                tokens[names[row]] += size
        assert len(run[account.first_row]["input_ids"]) == account.seq_len == length
        for name, weight in stage["weights"].items():
            wanted = stage["tokens"] * weight / sum(stage["weights"].values())
            # A row counts as being as full as its source's average, and these sources are tiny.
            assert tokens[name] == pytest.approx(wanted, abs=3 * length, rel=0.2)

    run.save(tmp_path / "run.rows")
    for copy in (tokenmill.load_rows(tmp_path / "run.rows"), pickle.loads(pickle.dumps(run))):
        assert copy.fingerprint() == run.fingerprint() and copy.stages == run.stages
        assert contents(copy[::7]) == rows[::7]
        assert copy.validation.keys() == run.validation.keys()


@pytest.mark.parametrize("seed", range(12))
def test_later_edits_leave_the_past_alone_and_others_are_noticed(seed, stored):
    folder, _ = stored
    rng = random.Random(seed)
    recipe = random_recipe(rng) | {"schedule": {"shuffle": rng.choice(["rows", "documents"])}}
    run = tokenmill.schedule(write(folder, recipe))
    served = run.stages[1].first_row + run.stages[1].rows // 2
    key, past = run.resume_key(served), contents(run[:served])

    first, second = recipe["stages"][:2]
    later = {"name": "later", "tokens": 900, "seq_len": 64, "weights": {"web": 1}}
    recipe["stages"] = [first, second | {"tokens": 3 * second["tokens"]}, later]
    edited = tokenmill.schedule(write(folder, recipe))
    if problem := edited.resume_problem(key, served):  # its budget has corrected its shares
        cut = {"max_rows": served - run.stages[1].first_row}
        assert f"max_rows = {cut['max_rows']}" in problem
        recipe["stages"][1] = second | cut
        edited = tokenmill.schedule(write(folder, recipe))
    assert edited.resume_problem(key, served) is None and contents(edited[:served]) == past
    assert edited.resume_problem(run.resume_key(len(run)), served) is None
    for change in ({"seq_len": 24}, {"where": ["score!=1"]}):
        recipe["stages"] = [first, second | change]
        other = tokenmill.schedule(write(folder, recipe))
        assert other.resume_problem(key, served) or contents(other[:served]) == past


@pytest.mark.parametrize("seed", range(12))
def test_no_document_passes_a_cap_and_the_largest_budget_works(seed, stored):
    folder, _ = stored
    rng = random.Random(seed)
    recipe = random_recipe(rng) | {"max_epochs": 2}
    recipe["stages"][0]["tokens"] = 700
    names = [source["name"] for source in recipe["sources"]]
    last = {"name": "last", "tokens": 10**6, "seq_len": 32, "weights": dict.fromkeys(names, 1)}
    recipe["stages"][1:] = [last]
    with pytest.raises(TokenmillError, match="largest budget is") as error:
        tokenmill.schedule(write(folder, recipe))
    last["tokens"] = int(str(error.value).split("budget is ")[1].split(".")[0].replace(",", ""))
    rows = contents(tokenmill.schedule(write(folder, recipe)))
    counts = Counter((key, start + i) for row in rows for key, start, n in row for i in range(n))
    assert max(counts.values()) == 2
    assert counts.total() > 0.9 * 2 * Corpus(folder / "r.toml").lengths.sum()


def test_a_stage_with_longer_rows_gets_whole_documents(bpe, tmp_path):
    write_jsonl(tmp_path / "web.jsonl", [" ".join(prose(4, n)) for n in range(80)])
    recipe = {"output": "out", "tokenizer": str(bpe), "sources": [{"path": "web.jsonl"}]}
    path = tmp_path / "r.toml"
    path.write_text(toml(recipe))
    total = int(tokenmill.build(path).lengths.sum())
    main = {"name": "main", "tokens": total // 2, "seq_len": 16}
    long = {"name": "long", "tokens": total // 3, "seq_len": 2048, "packing": "best-fit"}

    def schedule(*stages, **keys):
        path.write_text(toml(recipe | {"stages": stages, "schedule": keys}))
        return tokenmill.schedule(path)

    run = schedule(main, long)
    rows = run.stage("long")
    pieces = [piece for row in range(len(rows)) for piece in rows.documents(row)]
    assert pieces and all(length == len(document.ids) for document, _, length in pieces)
    earlier = {key for row in contents(run.stage("main")) for key, *_ in row}
    assert earlier.isdisjoint(origin(document) for document, *_ in pieces)

    # A run that has started without that stage is told how to keep its order.
    key = schedule(main).resume_key(20)
    assert 'shuffle = "rows"' in run.resume_problem(key, 20)
    assert schedule(main, long, shuffle="rows").resume_problem(key, 20) is None
    assert 'shuffle = "documents"' in schedule(main).resume_problem(run.resume_key(20), 20)
    assert schedule(main, shuffle="documents").resume_problem(run.resume_key(20), 20) is None


@pytest.mark.parametrize("seed", range(6))
def test_an_export_of_documents_repeats_nothing_early(seed, stored, tmp_path):
    folder, records = stored
    recipe = random_recipe(random.Random(seed))
    recipe["sources"].append({"name": "top", "from": "web", "where": ["score>=2"]})
    recipe["stages"] = [
        {"name": "main", "tokens": 1200, "weights": {"web": 2, "top": 1}},
        {"name": "anneal", "tokens": 700, "weights": {"top": 1, "code": 1}, "where": ["score!=3"]},
    ]
    path = write(folder, recipe)
    done = tokenmill.export(path, tmp_path / "x", "jsonl", columns=["source", "line"])
    lines = Path(tmp_path, "x", "train-00000.jsonl").read_text().splitlines()
    keys = [(line["source"], line["line"]) for line in map(json.loads, lines)]
    assert len(keys) == len(set(keys)) and set(keys) <= set(map(origin, Corpus(path)))
    assert sum(stage.tokens for stage in done.stages) == sum(records[k]["tokens"] for k in keys)
    anneal = keys[done.stages[1].first_row :]
    assert all(records[key]["score"] != 3 for key in anneal)
    assert all(records[key]["score"] >= 2 for key in anneal if key[0] == "web")


@pytest.mark.parametrize("format", ["megatron", "parquet"])
@pytest.mark.parametrize(
    "stages",
    [
        [{"weights": {"web": 1, "long": 1}}],
        [{"weights": {"web": 1}, "where": "tokens<30"}, {"weights": {"web": 1}}],
        [{"weights": {"long": 1}}, {"weights": {"web": 1}}],
    ],
)
def test_budgets_hold_though_what_is_left_is_longer_or_shorter(stages, format, stored, tmp_path):
    sources = [{"name": "long", "from": "web", "where": "tokens>40"}]
    stages = [stage | {"tokens": 6000, "packing": "pad", "seq_len": 128} for stage in stages]
    path = write(stored[0], {"sources": sources, "stages": stages})
    for stage in tokenmill.export(path, tmp_path / "x", format).stages:
        for source in stage.sources.values():
            assert source.tokens == pytest.approx(6000 * source.weight, rel=0.06)


def test_a_subset_has_its_parents_cap_unless_it_has_its_own(stored):
    stages = [{"tokens": 2000, "seq_len": 16, "weights": {"best": 1, "code": 1}}]
    best = {"name": "best", "from": "web", "where": "score==5"}
    for own, epochs in (({}, 1), ({"max_epochs": 1.5}, 1.5)):
        sources = [{"name": "web", "max_epochs": 1}, best | own]
        run = tokenmill.schedule(write(stored[0], {"sources": sources, "stages": stages}))
        assert run.stages[0].sources["best"].epochs == pytest.approx(epochs, abs=0.03)


@pytest.mark.parametrize(("max_rows", "warns"), [(2, False), (500, True)])
def test_max_rows_past_the_end_of_its_stage_is_a_warning(max_rows, warns, corpus_of, caplog):
    stage = {"name": "main", "tokens": 160, "weights": {"a": 1}, "max_rows": max_rows}
    tokenmill.schedule({"a": corpus_of(["One two three."] * 90).pack(16)}, [stage])
    assert ("its max_rows does not end it" in caplog.text) == warns
