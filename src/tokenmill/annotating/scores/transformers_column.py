"""A column from a transformers classifier: finding the model, and checking its configuration.

This runs in the driver, and imports neither torch nor transformers. `classifier.py` runs the model.
"""

import json
import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from tokenmill.annotating.batches import DocumentBatch
from tokenmill.annotating.scores.column import ScoreColumn
from tokenmill.jobs.task import Needs
from tokenmill.settings.fingerprint import fingerprint
from tokenmill.settings.scores import ScoreSpec
from tokenmill.tokenizer.hub import hub_name

if TYPE_CHECKING:
    from tokenmill.annotating.scores.classifier import Classifier

_TORCH_BYTES = 1 << 30  # the libraries, and the activations of a batch
_USUAL_WEIGHT_BYTES = 1 << 30  # assumed of a model on the hub, whose weights may not be here yet


class TransformersColumn(ScoreColumn):
    def __init__(self, name: str, spec: ScoreSpec) -> None:
        super().__init__(name, spec)
        self.require_libraries("transformers", "transformers", "torch")
        self._model = spec.path
        self._hub_options: dict[str, str] = {}
        config_path = Path(spec.path, "config.json") if os.path.isdir(spec.path) else self._fetch()
        labels = self._labels_in(config_path)
        if spec.label or len(labels) > 1:
            self.check_label(labels)
        self._output = labels.index(spec.label) if spec.label else 0
        weights = [f.size for n, f in spec.files().items() if n.endswith((".safetensors", ".bin"))]
        # Weights that were saved in 16 bits are loaded in 32.
        self.needs = Needs(
            gpu=True, memory=_TORCH_BYTES + (2 * sum(weights) or _USUAL_WEIGHT_BYTES)
        )
        self.stamp = spec.stamp(self._hub_options.get("revision", ""))

    def _fetch(self) -> Path:
        """Download the configuration, and pin the commit that it is from for all the workers.

        If the hub cannot be reached, its client answers from the cache.
        """
        from huggingface_hub import hf_hub_download

        spec = self.spec
        where = None if os.path.exists(spec.path) else hub_name(spec.written)
        if where is None:
            self.fail(f"there is no folder {spec.path}. Give a model's folder, or its hub id.")
        file = f"{where.subfolder}/config.json".lstrip("/")
        try:
            path = Path(hf_hub_download(where.repo, file, revision=where.revision))
        except Exception as error:  # the hub client's errors share no base class
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            self.fail(
                f"there is no folder {spec.path}, and the hub did not give {spec.shown} ({cause}). "
                "Check the name; for a gated model, run `hf auth login`."
            )
        commit = path.parents[file.count("/")].name  # the cache has it as snapshots/COMMIT/FILE
        self._model = where.repo
        self._hub_options = {"revision": commit, "subfolder": where.subfolder}
        self.spelling = spec.spelled(spec.written)
        return path

    @property
    def key(self) -> str:
        # One commit can hold several models, each in its own folder.
        return fingerprint([super().key, self._hub_options.get("subfolder", "")])

    def _labels_in(self, path: Path) -> list[str]:
        """Return the labels in the order of the model's outputs."""
        try:
            config = json.loads(path.read_bytes())
            named = config.get("id2label") or {}
            labels = [str(named[key]) for key in sorted(named, key=int)]
        except (OSError, ValueError, AttributeError):
            self.fail(
                f"{self.spec.shown} has no config.json that can be read. Give the folder that "
                "`save_pretrained` wrote."
            )
        classes = config.get("architectures") or []
        if classes and not any(name.endswith("ForSequenceClassification") for name in classes):
            self.fail(
                f"{self.spec.shown} is a {classes[0]}, with no trained head for classifying texts, "
                "so its scores would be random. Give a model that was fine-tuned for that."
            )
        # transformers does not save the default labels.
        return labels or [f"LABEL_{index}" for index in range(config.get("num_labels", 2))]

    @cached_property
    def _classifier(self) -> "Classifier":
        from tokenmill.annotating.scores.classifier import Classifier

        if not self._hub_options:
            self.check_unchanged()
        return Classifier(self._model, self._hub_options, self.fail)

    def values(self, batch: DocumentBatch, measure: None) -> dict[str, NDArray[Any]]:
        return {self.name: self._classifier.scores(batch.texts())[:, self._output].astype(float)}
