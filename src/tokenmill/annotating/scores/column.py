"""What the columns that need no code have in common."""

from collections.abc import Collection, Sequence
from importlib.util import find_spec
from typing import NoReturn

from tokenmill import fs
from tokenmill.annotating.annotator import Annotator
from tokenmill.annotating.batches import Window
from tokenmill.base.errors import TokenmillError, did_you_mean
from tokenmill.jobs.task import Needs
from tokenmill.settings.fingerprint import fingerprint
from tokenmill.settings.scores import ScoreSpec, Stamp

_MOST_LABELS_LISTED = 20


class ScoreColumn(Annotator[None]):
    """An annotator that is made in the driver, and then sent to the workers.

    A subclass's constructor sets `stamp`, and checks what it can without loading a model, so that a
    mistake is reported before a build starts. A worker loads the model at its first batch.
    """

    reads_windows = False
    version = 1
    """Raised when the same files would give other scores."""
    needs = Needs()
    stamp: Stamp

    def __init__(self, name: str, spec: ScoreSpec) -> None:
        self.name = name
        self.spec = spec
        self.spelling = spec.spelled(spec.path)
        """A spelling that means the same in any working folder."""

    @property
    def key(self) -> str:
        """A hash of all that decides the scores. Moving the files does not change it."""
        spec = self.spec
        return fingerprint([spec.kind, self.version, self.stamp.content, spec.label, spec.id_field])

    def measure(self, window: Window, earlier: None) -> None:
        """Do nothing: `values` reads the batch itself."""

    def check_kept(self, kept: Collection[str]) -> None:
        """Raise an error if the column needs a field that is not among the kept ones."""

    def fail(self, problem: str) -> NoReturn:
        raise TokenmillError(f"Column {self.name!r}: {problem}") from None

    def require_libraries(self, extra: str, *libraries: str) -> None:
        for library in (each for each in libraries if find_spec(each) is None):
            self.fail(f"it needs {library}. Install it with: pip install 'tokenmill[{extra}]'")

    def check_label(self, labels: Sequence[str]) -> None:
        """Raise an error that lists the model's labels, unless one of them was chosen."""
        spec = self.spec
        if spec.label in labels:
            return
        listed = ", ".join(labels[:_MOST_LABELS_LISTED])
        if more := labels[_MOST_LABELS_LISTED:]:
            listed += f" and {len(more):,} more"
        problem = f"has no label {spec.label!r}" if spec.label else "needs a label"
        hint = f" {did_you_mean(spec.label, labels)}" if more and spec.label else ""
        self.fail(
            f"{spec.shown} {problem}. Its labels are {listed}.{hint} Name the one to score, as in "
            f"{spec.spelled(spec.written, labels[0])}."
        )

    def check_unchanged(self) -> None:
        """Raise an error unless this machine has the files that the driver saw."""
        if not self.spec.files():
            self.fail(
                f"a worker cannot see {fs.redact_url(self.spec.path)}. Every node needs it there."
            )
        if self.spec.has_changed(self.stamp):
            self.fail(
                f"{self.spec.shown} changed during the run, or differs between nodes. Run the same "
                "command again once it is the same everywhere."
            )
