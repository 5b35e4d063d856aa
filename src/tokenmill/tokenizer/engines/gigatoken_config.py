"""Reduce a BPE tokenizer to the part that gigatoken runs exactly, or refuse it as unsupported.

gigatoken is given the model and the split pattern. Added tokens, normalizing and the leading space
are handled outside it, by the reference or by rules simple enough to be sure of.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from tokenmill.tokenizer.convert import SPACE, bpe_model
from tokenmill.tokenizer.engines.protocol import Unsupported
from tokenmill.tokenizer.proto import BPE, NORMAL, UNUSED, USER_DEFINED
from tokenmill.tokenizer.reference import JsonReference, SentencePieceReference
from tokenmill.tokenizer.spec import TokenizerSpec

Json = dict[str, Any]
_ESCAPE_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE}
_UNICODE_FORMS = {"NFC", "NFD", "NFKC", "NFKD"}


@dataclass
class GigatokenConfig:
    """The model and pre-tokenizer for gigatoken, and the steps that must be done outside it."""

    model: Json
    pre_tokenizer: Json | None = None
    normalizers: list[str] = field(default_factory=list)
    """Names of the `tokenizers` normalizers to apply first."""
    space: Literal["never", "always", "if first", "if missing", "if first and missing"] = "never"
    """When a run of text gets a leading space. "First" means that the run starts the text, and
    "missing" that it does not already start with a space."""
    digits: list[Json] = field(default_factory=list)
    """The ten digits as added tokens, where the tokenizer isolates each numeral."""
    absent_bytes: bytes = b""
    """Bytes that the vocabulary lacks. A text that holds one is left to the reference."""
    user_defined: list[str] = field(default_factory=list)
    """sentencepiece's user-defined pieces. A text that holds one is left to the reference."""

    @property
    def byte_level(self) -> bool:
        return not self.model.get("byte_fallback")

    def for_engine(self) -> bytes:
        """Return the `tokenizer.json` that gigatoken is to load."""
        normalizer = None if self.byte_level else _ESCAPE_SPACES
        return msgspec.json.encode(
            {
                "added_tokens": self.digits,
                "normalizer": normalizer,
                "pre_tokenizer": self.pre_tokenizer,
                "model": self.model,
            }
        )


def config_for(tokenizer: TokenizerSpec) -> GigatokenConfig:
    """Return gigatoken's config for a tokenizer, or raise `Unsupported`."""
    reference = tokenizer.reference
    if isinstance(reference, SentencePieceReference):
        return _from_proto(reference)
    if reference.kind != "BPE":
        raise Unsupported(f"there is no fast engine for {reference.kind}")
    description = reference.outline.parse()
    model = description["model"] | {"type": "BPE", "dropout": None}
    if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        raise Unsupported("its BPE marks word boundaries")
    normalizers = flatten_steps(description.get("normalizer"), "normalizers")
    splitters = flatten_steps(description.get("pre_tokenizer"), "pretokenizers")
    if model.get("byte_fallback"):
        return _with_byte_fallback(reference, model, normalizers, splitters)
    return _byte_level(reference, model, normalizers, splitters)


def flatten_steps(step: Json | None, key: str) -> list[Json]:
    """Flatten a pipeline stage into a list of steps. A `Sequence` lists its own under `key`."""
    if step is None:
        return []
    if step["type"] != "Sequence":
        return [step]
    return [leaf for child in step[key] for leaf in flatten_steps(child, key)]


def _normalizer_names(normalizers: list[Json]) -> list[str]:
    """Return the normalizers' names, or raise `Unsupported` for one that is not handled."""
    names = [step["type"] for step in normalizers]
    for name in set(names) - _UNICODE_FORMS - {"Lowercase"}:
        raise Unsupported(f"it has a {name} normalizer")
    return names


def _byte_level(
    reference: JsonReference, model: Json, normalizers: list[Json], splitters: list[Json]
) -> GigatokenConfig:
    """Return the config for a byte-level BPE, such as GPT-2's."""
    if not splitters or splitters[-1]["type"] != "ByteLevel":
        raise Unsupported("its BPE is neither byte-level nor has byte fallback")
    config = GigatokenConfig(model, normalizers=_normalizer_names(normalizers))
    *earlier, last = splitters
    if last.get("add_prefix_space", True):
        if earlier:
            raise Unsupported("it puts a space before every word")
        config.space = "if missing"
    id_of = reference.backend.model.token_to_id
    if earlier == [{"type": "Digits", "individual_digits": True}]:
        if None in map(id_of, "0123456789"):
            raise Unsupported("its vocabulary lacks a digit")
        flags = dict.fromkeys(("special", "lstrip", "rstrip", "single_word", "normalized"), False)
        config.digits = [{"id": id_of(d), "content": d, **flags} for d in "0123456789"]
        earlier = []
    if any(s["type"] != "Split" or s["behavior"] != "Isolated" or s["invert"] for s in earlier):
        raise Unsupported("the fast engine lacks its pre-tokenizer")
    if last.get("use_regex", True) == bool(earlier):  # the engine splits by exactly one scheme
        raise Unsupported("the fast engine lacks its split pattern")
    last = last | {"add_prefix_space": False}
    config.pre_tokenizer = (
        {"type": "Sequence", "pretokenizers": [*earlier, last]} if earlier else last
    )
    # Give any missing byte a spare id. Texts with such a byte are declined, so none is ever used.
    absent = {byte: letter for byte, letter in enumerate(byte_letters()) if id_of(letter) is None}
    if absent:
        spare = {letter: id_ for id_, letter in enumerate(absent.values(), reference.vocab_size)}
        model["vocab"] = reference.backend.get_vocab(with_added_tokens=False) | spare
    config.absent_bytes = bytes(absent)
    return config


def byte_letters() -> list[str]:
    """Return the letter that a byte-level vocabulary uses for each byte.

    A printable byte stands for itself. The others take the letters from U+0100 on, so a space is
    `Ġ`.
    """
    spare = iter(range(256, 512))
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    return [chr(byte if byte in printable else next(spare)) for byte in range(256)]


def _with_byte_fallback(
    reference: JsonReference, model: Json, normalizers: list[Json], splitters: list[Json]
) -> GigatokenConfig:
    """Return the config for a SentencePiece-style BPE in a `tokenizer.json`, such as Llama 2's."""
    id_of = reference.backend.model.token_to_id
    if model.get("ignore_merges") or any(id_of(f"<0x{b:02X}>") is None for b in range(128, 245)):
        raise Unsupported("its byte fallback is not SentencePiece's")
    config = GigatokenConfig(model)
    config.absent_bytes = bytes(
        b for b in range(128) if id_of(f"<0x{b:02X}>") is None and id_of(chr(b)) is None
    )
    if [step["type"] for step in splitters] == ["Metaspace"]:
        (step,) = splitters
        if step["replacement"] != SPACE:
            raise Unsupported("it writes a space as something other than U+2581")
        scheme = step.get(
            "prepend_scheme", "always" if step.get("add_prefix_space", True) else "never"
        )
        if scheme != "never":
            config.space = "if first and missing" if scheme == "first" else "if missing"
        if step.get("split", True):
            config.pre_tokenizer = {
                "type": "Metaspace", "replacement": SPACE, "prepend_scheme": "never", "split": True,
            }  # fmt: skip
    else:
        # With every space replaced, a split at spaces (Gemma has one) finds nothing.
        splits_nothing = all(
            step.get("pattern") == {"String": " "} and not step["invert"] for step in splitters
        )
        if not splits_nothing or normalizers[-1:] != [_ESCAPE_SPACES]:
            raise Unsupported("the fast engine lacks its pre-tokenizer")
        normalizers = normalizers[:-1]
        if normalizers[-1:] == [{"type": "Prepend", "prepend": SPACE}]:
            config.space = "always"
            normalizers = normalizers[:-1]
    config.normalizers = _normalizer_names(normalizers)
    return config


def _from_proto(reference: SentencePieceReference) -> GigatokenConfig:
    """Return the config for a SentencePiece `.model`."""
    proto = reference.proto
    trainer = proto.trainer_spec
    normalizer = proto.normalizer_spec
    if trainer.model_type != BPE or not trainer.byte_fallback:
        raise Unsupported(
            "the fast engine runs a SentencePiece model only if it is BPE with byte fallback"
        )
    if (
        normalizer.precompiled_charsmap
        or normalizer.remove_extra_whitespaces
        or not normalizer.escape_whitespaces
        or trainer.treat_whitespace_as_suffix
    ):
        raise Unsupported("this SentencePiece model normalizes its text")
    normal = {piece.piece for piece in proto.pieces if piece.type == NORMAL}
    if any(piece.type == UNUSED for piece in proto.pieces) or set("".join(normal)) - normal:
        raise Unsupported("this SentencePiece model has pieces that merges cannot express")
    config = GigatokenConfig(bpe_model(proto))
    config.user_defined = [piece.piece for piece in proto.pieces if piece.type == USER_DEFINED]
    if normalizer.add_dummy_prefix:
        config.space = "always" if reference.prefixes_every_run else "if first"
    return config
