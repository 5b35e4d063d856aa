"""Load a build's tokenizer, and apply the changes that the settings ask for.

The settings can replace its chat template, add tokens, and choose its BOS and EOS.
"""

import datetime
import logging
import os
import re

from tokenmill.base.errors import TokenmillError
from tokenmill.edits.families import SENTINELS
from tokenmill.settings.build import NO_DATE, BuildSettings
from tokenmill.tokenizer.load import read_tokenizer
from tokenmill.tokenizer.spec import MORE_CONTROLS, TokenizerSpec

log = logging.getLogger("tokenmill")


def load_build_tokenizer(settings: BuildSettings) -> TokenizerSpec:
    """Load the tokenizer that the settings name, with their template and tokens applied."""
    if settings.tokenizer is None:
        raise TokenmillError("Name a tokenizer with --tokenizer: a hub id, a folder or a file.")
    tokenizer = read_tokenizer(settings.tokenizer)
    if settings.chat_template is not None:
        from tokenmill.chat.templates import check_chatml_has_markers, read_template

        tokenizer = tokenizer.changed(chat_template=read_template(settings.chat_template))
    if settings.add_token:
        tokenizer = _with_added_tokens(settings, tokenizer)
    if settings.chat_template is not None:
        check_chatml_has_markers(tokenizer)
    overrides = {
        key: token for key in ("bos_token", "eos_token") if (token := getattr(settings, key))
    }
    for key, token in overrides.items():
        tokenizer.id_of("--" + key.replace("_", "-"), token)  # raises if the token is unknown
    return tokenizer.changed(**overrides) if overrides else tokenizer


def with_sentinels_as_controls(tokenizer: TokenizerSpec) -> TokenizerSpec:
    """Keep data from spelling the sentinels of `fim` and `group_by`, in any source of the build.

    Qwen does not flag its sentinels as special, so a web page about them would otherwise hold some.
    """
    ordinary = sorted((SENTINELS & tokenizer.reference.added.keys()) - tokenizer.controls.keys())
    return tokenizer.changed(**{MORE_CONTROLS: ordinary}) if ordinary else tokenizer


def _with_added_tokens(settings: BuildSettings, tokenizer: TokenizerSpec) -> TokenizerSpec:
    """Return the tokenizer with the tokens of --add-token, and warn if its vocabulary grew.

    The value True, in place of a token, adds the chat template's markers that the tokenizer lacks.
    """
    from tokenmill.chat.templates import missing_markers

    requested = (
        settings.add_token if isinstance(settings.add_token, list | tuple) else [settings.add_token]
    )
    if not all(token is True or (isinstance(token, str) and token) for token in requested):
        raise TokenmillError(
            f"add_token must be true or a list of tokens, not {settings.add_token!r}."
        )
    for token in requested:
        if (
            isinstance(token, str)
            and len(token) > 2
            and (os.path.exists(token) or re.search(r"\*\.|://", token))
        ):
            raise TokenmillError(
                f"--add-token was given {token}, which looks like an input and not a token. Put "
                "--add-token after the inputs."
            )
    extended = tokenizer.with_tokens([token for token in requested if isinstance(token, str)])
    if True in requested:
        extended = extended.with_tokens(missing_markers(extended, NO_DATE))
    if extended.vocab_size > tokenizer.vocab_size:
        log.warning(
            "Added %s to the corpus's tokenizer. The model's embeddings must grow from %d to "
            "%d before training: model.resize_token_embeddings(%d).",
            ", ".join(map(extended.spelling, range(tokenizer.vocab_size, extended.vocab_size))),
            *(tokenizer.vocab_size, extended.vocab_size, extended.vocab_size),
        )
    return extended


def template_date(
    settings: BuildSettings, tokenizer: TokenizerSpec, pinned: str | None
) -> str | None:
    """Return the date for a chat template to print, or None if the template prints no date.

    The date in the settings comes first, then the one that an earlier run `pinned`, and then
    today's.
    """
    if "strftime_now" not in str(tokenizer.settings.get("chat_template")):
        return None
    return settings.date or pinned or datetime.date.today().isoformat()
