"""The keys of a message, part or call besides its content: train flags, and the rest.

`{"role": "assistant", "content": "...", "skip": true}` may mean that the turn must not be trained,
or nothing at all. So a key that is neither known nor plainly bookkeeping is counted, and named.
"""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from tokenmill.records.values import bad_chat, is_given, truth_of

TRAIN_FLAGS = ("weight", "loss_weight", "loss", "train", "training", "trainable")
_BOOKKEEPING = re.compile(
    r"""(.*_)?(id|ids|uuid|identifier|idx|index|time|timestamp|ts|date|datetime|at|signature)
    |created|updated|name|type|status|meta|metadata|response_metadata
    |model|lang|language|usage(_metadata)?|(finish|stop)_reason|logprobs|annotations|citations
    |cache_control|encrypted_content|is_error|turn|turn_number|(num|n)_tokens|token_count""",
    re.X,
)


@lru_cache(maxsize=1024)
def _is_bookkeeping(key: str) -> bool:
    return bool(_BOOKKEEPING.fullmatch(re.sub("(?<=[a-z])(?=[A-Z])", "_", key).lower()))


class KeyReader:
    """Of one conversation."""

    def __init__(self, train_keys: Collection[str], ignored: Collection[str]) -> None:
        self._flags = [key for key in (*TRAIN_FLAGS, *train_keys) if key not in ignored]
        self._ignored = ignored
        self.for_template: dict[str, None] = {}
        """The keys found that the template is given, and may read."""
        self.unread: dict[str, None] = {}

    def flag(self, item: Mapping[str, Any], number: int) -> bool | None:
        """What its train flags say. Any that says no wins."""
        found = None
        for key in self._flags:
            if key in item and is_given(item[key]):
                truth = truth_of(item[key])
                if truth is None:
                    raise bad_chat(
                        f"message {number} has {key} {item[key]!r:.40}; a turn is trained (1) or "
                        f"not (0). If that key is no train flag, pass --ignore-key {key}"
                    )
                found = truth and found is not False
        return found

    def note_others(self, item: Mapping[str, Any], read: Collection[str], *, kept: bool) -> None:
        """`kept` is whether the template gets the item's other keys."""
        for key, value in item.items():
            is_known = key in read or key in self._flags or key in self._ignored
            if not is_known and is_given(value) and not _is_bookkeeping(str(key)):
                (self.for_template if kept else self.unread)[str(key)] = None
