"""Run a transformers classifier on texts, in a worker.

Texts are sorted by length and cut into batches, so little is spent on padding. Rounding depends on
what shares a batch, and on how many threads share a product of matrices. So the texts alone decide
the batches, and each batch runs on one thread. A worker with several cores runs several at once.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from tokenmill.jobs.resources import ThisWorker

_CPU_BATCH_TOKENS = 1 << 10
_GPU_BATCH_TOKENS = 1 << 14
_NO_LIMIT = 1 << 30  # a tokenizer that has no limit reports a larger one
_CHARACTERS_A_TOKEN = 256  # far more than any text needs to fill the model


class Classifier:
    """A model with its tokenizer, on this worker's GPU if there is one."""

    def __init__(
        self, name: str, hub_options: Mapping[str, str], fail: Callable[[str], NoReturn]
    ) -> None:
        """`name` is a folder or a repository. `fail` raises an error that names the column."""
        self._name = name
        self._fail = fail
        self._on_gpu = torch.cuda.is_available()
        self._device = f"cuda:{ThisWorker.gpu}" if self._on_gpu else "cpu"
        self._tokenizer, self._model = self._load({**hub_options, "trust_remote_code": False})
        self._max_length = self._find_max_length()
        tokenizer = self._tokenizer
        # A decoder finds a text's last token by its configuration's pad id, and padding on the left
        # would move the positions. Where padding could change a score, texts go one at a time.
        self._can_pad = (
            tokenizer.pad_token_id is not None
            and tokenizer.pad_token_id == getattr(self._model.config, "pad_token_id", None)
            and tokenizer.padding_side == "right"
            and "attention_mask" in tokenizer.model_input_names
        )

    def _load(self, options: Mapping[str, Any]) -> tuple[Any, Any]:
        try:
            with _quietly():
                model, report = transformers.AutoModelForSequenceClassification.from_pretrained(
                    self._name, dtype=torch.float32, output_loading_info=True, **options
                )
                tokenizer = transformers.AutoTokenizer.from_pretrained(self._name, **options)
        except Exception as error:  # transformers raises many kinds
            if "trust_remote_code" in str(error):
                self._fail(
                    f"{self._name} needs code of its own, which tokenmill does not run. If you "
                    "trust it, load it in a function, and give that as file.py:function."
                )
            cause = str(error).strip().partition("\n")[0]
            self._fail(f"transformers cannot load {self._name} ({type(error).__name__}: {cause})")
        if missing := sorted(report["missing_keys"]):
            self._fail(
                f"{self._name} has no trained weights for {', '.join(missing[:4])}, so its scores "
                "would be random. Give a model that was fine-tuned for classifying texts."
            )
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # which is made up if it has no files
            self._fail(
                f"{self._name} has no tokenizer. Save the model's tokenizer in the same folder, "
                "with `save_pretrained`."
            )
        with self._explaining_full_gpu():
            return tokenizer, model.to(self._device).eval()

    def _find_max_length(self) -> int:
        """Return the most tokens that both the tokenizer and the model allow."""
        positions = getattr(self._model.config, "max_position_embeddings", None) or 0
        embeddings = getattr(self._model.base_model, "embeddings", None)
        reserved = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
        if reserved is not None:  # RoBERTa numbers its positions from just after the pad id
            positions -= reserved + 1
        limits = [n for n in (positions, self._tokenizer.model_max_length) if 0 < n < _NO_LIMIT]
        if not limits:
            self._fail(
                f"{self._name} does not say how many tokens it can read. Set model_max_length in "
                "its tokenizer_config.json."
            )
        return int(min(limits))

    def scores(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return a row for each text, with the score of each label."""
        most = _CHARACTERS_A_TOKEN * self._max_length  # this saves tokenizing all of a whole book
        kept = slice(most) if self._tokenizer.truncation_side == "right" else slice(-most, None)
        encoded = self._tokenizer(
            [text[kept] for text in texts], truncation=True, max_length=self._max_length
        )
        budget = _GPU_BATCH_TOKENS if self._on_gpu else _CPU_BATCH_TOKENS
        batches = batches_by_length(list(map(len, encoded["input_ids"])), budget * self._can_pad)
        inputs = [
            self._tensors({k: [v[i] for i in b] for k, v in encoded.items()}) for b in batches
        ]
        with self._explaining_full_gpu(), _single_threaded_torch():
            threads = ThreadPoolExecutor(1 if self._on_gpu else ThisWorker.threads)
            try:
                in_batch_order = np.concatenate(list(threads.map(self._run, inputs)))
            finally:
                threads.shutdown(cancel_futures=True)
        return in_batch_order[np.argsort(np.concatenate(batches))]

    def _tensors(self, lists: Mapping[str, list[list[int]]]) -> dict[str, Any]:
        width = max(map(len, lists["input_ids"]))
        fill = {
            "input_ids": self._tokenizer.pad_token_id,
            "token_type_ids": self._tokenizer.pad_token_type_id,
        }
        return {
            name: torch.tensor([row + [fill.get(name, 0)] * (width - len(row)) for row in rows])
            for name, rows in lists.items()
        }

    def _run(self, inputs: Mapping[str, Any]) -> Any:
        config = self._model.config
        with torch.inference_mode():
            logits = self._model(**{k: v.to(self._device) for k, v in inputs.items()}).logits
            if config.problem_type == "multi_label_classification":
                return logits.sigmoid().cpu().numpy()
            is_regression = config.problem_type == "regression" or config.num_labels == 1
            return (logits if is_regression else logits.softmax(-1)).cpu().numpy()

    @contextmanager
    def _explaining_full_gpu(self) -> Iterator[None]:
        try:
            yield
        except torch.cuda.OutOfMemoryError:
            self._fail(
                f"the GPU has too little free memory for {self._name}. Choose other GPUs with "
                "CUDA_VISIBLE_DEVICES, or set it to nothing to use the CPU. Finished work is kept."
            )


def batches_by_length(lengths: Sequence[int], budget: int) -> list[list[int]]:
    """Group the indices, longest first, into batches that hold `budget` tokens once padded.

    A text that is longer than the budget is a batch alone.

        batches_by_length([2, 9, 4, 3], 8)  # [[1], [2, 3], [0]]
    """
    batches: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if batches and (len(batches[-1]) + 1) * max(1, lengths[batches[-1][0]]) <= budget:
            batches[-1].append(index)
        else:
            batches.append([index])
    return batches


@contextmanager
def _single_threaded_torch() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def _quietly() -> Iterator[None]:
    """Keep every worker from printing its own progress bars and report on loading."""
    logging = transformers.utils.logging
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()
