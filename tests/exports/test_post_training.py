"""A tiny model takes steps in TRL's trainers, from exports of the public files."""

import math

import pytest
from support import public_data

import tokenmill

trl = pytest.importorskip("trl")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def trainer_for(build, tmp_path):
    """Exports a public file's shortest documents, and loads them with the lines that it prints."""
    from tiny_models import SIZES

    def trainer_for(name, file, format, arguments=(), more=(), **options):
        corpus = build(
            public_data(f"chat/{file}"), chat_template="chatml", add_token=True, workers=1
        )
        shortest = corpus.select(corpus.lengths.argsort()[:16])
        loaded = {}
        exec("\n".join(tokenmill.export(shortest, tmp_path / "x", format, **options).load), loaded)
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            tmp_path / "x" / "tokenizer", pad_token="<bos>"
        )
        config = transformers.LlamaConfig(**SIZES | {"pad_token_id": 1, "num_labels": 1})
        is_reward = name == "Reward"
        kind = (
            transformers.LlamaForSequenceClassification
            if is_reward
            else transformers.LlamaForCausalLM
        )
        kind(config).save_pretrained(tmp_path / "model")
        settings = getattr(trl, f"{name}Config")(
            output_dir=tmp_path / "run",
            max_steps=2,
            per_device_train_batch_size=2,
            learning_rate=1e-3,
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            report_to=[],
            save_strategy="no",
            **dict(arguments),
        )
        trainer = getattr(trl, f"{name}Trainer")(
            model=str(tmp_path / "model"),
            args=settings,
            train_dataset=loaded["data"]["train"],
            processing_class=tokenizer,
            **dict(more),
        )
        return trainer, shortest

    return trainer_for


def takes_steps(trainer):
    before = [parameter.detach().clone() for parameter in trainer.model.parameters()]
    done = trainer.train()
    moved = any(not a.equal(b) for a, b in zip(before, trainer.model.parameters(), strict=True))
    return done.global_step == 2 and math.isfinite(done.training_loss) and moved


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_sft(format, trainer_for):
    trainer, corpus = trainer_for("SFT", "sharegpt_tools_en.json", format, {"max_length": None})
    assert list(trainer.train_dataset["input_ids"]) == [each.ids.tolist() for each in corpus]
    assert takes_steps(trainer)


def test_dpo(trainer_for):
    trainer, corpus = trainer_for("DPO", "dpo_sharegpt_en.json.gz", "jsonl", {"max_length": None})
    rows = trainer.train_dataset
    assert [r["prompt_ids"] + r["rejected_ids"] for r in rows] == [
        d.rejected.ids.tolist() for d in corpus
    ]
    assert takes_steps(trainer)


def test_kto(trainer_for):
    trainer, corpus = trainer_for("KTO", "kto_en.json.gz", "jsonl")
    assert sorted(trainer.train_dataset["label"]) == sorted(each.label for each in corpus)
    assert takes_steps(trainer)


def test_reward(trainer_for):
    trainer, corpus = trainer_for(
        "Reward", "dpo_sharegpt_en.json.gz", "parquet", {"max_length": None}
    )
    assert list(trainer.train_dataset["chosen_ids"]) == [d.chosen.ids.tolist() for d in corpus]
    assert takes_steps(trainer)


def test_grpo(trainer_for):
    seen = []

    def reward(prompts, completions, line, **_):
        seen.extend(zip(prompts, line, strict=True))
        return [float(index) for index, _ in enumerate(completions)]

    arguments = {"num_generations": 2, "max_completion_length": 4}
    trainer, corpus = trainer_for(
        "GRPO",
        "openai_messages_gsm8k.jsonl",
        "jsonl",
        arguments,
        {"reward_funcs": reward},
        prompts_only=True,
        columns="line",
    )
    assert takes_steps(trainer)
    lines = {each.origin.line for each in corpus}
    assert seen and all(prompt[-1]["role"] == "user" and line in lines for prompt, line in seen)
