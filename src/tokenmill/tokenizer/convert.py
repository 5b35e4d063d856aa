"""A SentencePiece model restated as a `tokenizer.json` model that gives the same ids."""

from typing import Any

SPACE = "\u2581"


def bpe_model(proto: Any) -> dict[str, Any]:
    """sentencepiece joins the neighbours that spell the best-scoring piece, leftmost first.

    So every way to split a piece in two is a merge, ranked by that piece's score. Pieces with one
    score (Mistral's runs of spaces) grow from the left, which the longer left side going first
    reproduces.
    """
    scores = {piece.piece: piece.score for piece in proto.pieces if piece.type == piece.NORMAL}
    ranked = sorted(
        (-score, -cut, -len(piece), piece[:cut], piece[cut:])
        for piece, score in scores.items()
        for cut in range(1, len(piece))
        if piece[:cut] in scores and piece[cut:] in scores
    )
    return {
        "type": "BPE",
        "unk_token": proto.trainer_spec.unk_piece,
        "fuse_unk": True,
        "byte_fallback": proto.trainer_spec.byte_fallback,
        "vocab": {piece.piece: id_ for id_, piece in enumerate(proto.pieces)},
        "merges": [[left, right] for *_, left, right in ranked],
    }
