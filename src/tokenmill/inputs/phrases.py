"""The words for each count that a part can have. The keys are stored in manifests.

REASONS say why a record was left out. NOTES and WARNINGS are of records that were used, and go
through `errors.plural`. Some are only in the manifests of earlier releases, which built records
that are now refused.
"""

REASONS = {
    "empty": "empty",
    "binary": "binary",
    "emptied": "emptied by an edit",
    "mostly_boilerplate": "with over 5% of its words in what dclm-lines removes",
    "only_repeats": "with nothing but passages that came earlier",
    "invalid_json": "not valid JSON",
    "invalid_csv": "not valid CSV",
    "invalid_warc": "cut or damaged in a WET file",
    "invalid_text": "not valid Unicode",
    "missing_field": "missing a field",
    "wrong_type": "with a field of the wrong type",
    "function_failed": "on which the function raised an error",
    "too_large": "over --max-record-bytes",
    "too_deep": "nested too deeply",
    "damaged_rows": "in a damaged stretch of a table",
    "damaged_file": "for the unreadable rest of a damaged file, which may have held any number",
    "invalid_ids": "with ids, labels or lengths that do not fit",
    "invalid_chat": "not a well-formed conversation",
    "unread_key": "with a column or key that may change the training, and is not read",
    "preference_pair": "with preference data",
    "not_text": "with an image or another part that is not text",
    "conversation": "with messages, which are not chunked",
    "nothing_to_train": "with nothing to train on",
    "no_answer": "with a prompt and no answer",
    "no_preference": "with no answer that scores higher than another",
    "empty_question": "whose user message is empty",
    "no_prompt": "with only the assistant's messages",
    "template_refused": "refused by the chat template",
    "tool_calls_unsupported": "with tool calls that the chat template cannot print",
    "tool_arguments_not_json": "with tool arguments that are not JSON",
    "message_dropped": "with a message that the chat template drops",
    "too_long": "too long for --chat-tokens or the recipe's seq_len",
    "only_long_replies": "with no reply that fits a window",
    "content_dropped": "with a part that the chat template does not print",
    "rendered_chat": "with a chat that is already rendered as text",
    "forged_turn": "with a message that spells a turn's marker",
    "turns_not_found": "whose turns cannot be found in the rendering",
}
EXPECTED_REASONS = frozenset(("empty", "binary", "emptied", "mostly_boilerplate", "only_repeats"))
"""The reasons that are no sign of bad data, and so bring no warning."""
NOTES = {
    "read_as_openai": "record[s] [was|were] read as OpenAI messages",
    "read_as_sharegpt": "record[s] [was|were] read as ShareGPT conversations",
    "read_as_alpaca": "record[s] [was|were] read as Alpaca instructions",
    "read_as_prompt-completion": "record[s] [was|were] read as a prompt and a completion",
    "read_as_gemini": "record[s] [was|were] read as Gemini contents",
    "read_as_responses": "record[s] [was|were] read as OpenAI Responses items",
    "read_as_pairs": "record[s] [was|were] read as preference pairs",
    "read_as_scored": "record[s] [was|were] read as a pair of the best and the worst scored answer",
    "read_as_templates": "record[s] [was|were] made into [a chat|chats] by --user and --assistant",
    "read_as_corpus": "chat[s] [was|were] read from a corpus",
    "read_as_tokens": "record[s] [was|were] read as token ids, and not tokenized",
    "infilled": "file[s] [was|were] rearranged for fill-in-the-middle",
    "grouped": "record[s] [was|were] joined into the documents of [its group|their groups]",
    "title_rows": "row[s] above a CSV's header [was|were] passed over as [a title|titles]",
    "footer_rows": "last row[s] of a CSV [was|were] passed over, as totals, a fence or notes",
    "nulls_dropped": (
        "chat[s] had nulls in [its|their] tools or arguments, which were taken for a table's "
        "padding"
    ),
    "control_tokens_escaped": "control-token spelling[s] in the data [was|were] kept as text",
    "end_markers": "end marker[s] typed at a record's end [was|were] taken as its EOS",
    "empty_reasoning_trained": (
        "turn[s] [has|have] an empty think block that is trained; --mask-reasoning empty leaves it "
        "out"
    ),
    "generation_prompt_differs": (
        "chat[s] [has|have] a turn that lacks the end of the generation prompt, and is trained as "
        "the template prints it"
    ),
    "call_ids_replaced": (
        "chat[s] got other ids for tool calls, as the template refuses the given ones"
    ),
    "systems_joined": (
        "chat[s] had [its|their] system messages joined, as the template takes only one"
    ),
    "reply_in_column": "chat[s] got [its|their] last reply from a column",
    "windowed": "chat[s] [was|were] too long, and became windows",
    "divided": (
        "chat[s] became several documents, as the template drops the reasoning of earlier turns"
    ),
    "reasoning_dropped": "turn[s] lost [its|their] reasoning to the chat template",
    "system_dropped": "system prompt[s] [was|were] dropped by the chat template",
    "tools_dropped": "chat[s] lost [its|their] list of tools to the chat template",
    "documents_dropped": "chat[s] lost [its|their] `documents` to the chat template",
    "text_beside_call_dropped": "turn[s] lost the text beside a tool call to the chat template",
    "reasoning_switched_off": "turn[s] would keep [its|their] reasoning with enable_thinking=true",
    "replies_too_long": "repl[y|ies] [is|are] not trained, as [it fits|they fit] in no window",
    "markers_not_tokens": "chat[s] [has|have] turn markers that are not tokens of the tokenizer",
    "replies_in_prompt": (
        "chat[s] [is|are] trained on the answer in a column alone, and not on the replies before it"
    ),
    "empty_user": "chat[s] [has|have] an empty user message, and [was|were] kept",
    "results_shortened": "tool result[s] [was|were] shortened to --tool-result-tokens",
    "encoded_by_reference": (
        "document[s] went to the reference, as the fast engine may err on such text"
    ),
}
WARNINGS = {
    "decoded": (
        "document[s] [was|were] decoded from tokens, as the original file has gone or changed, or "
        "needs the --transform that it was built with"
    ),
    "decoded_with_loss": (
        "decoded document[s] may differ from what was read: the tokenizer loses characters, such "
        "as case, accents or spaces"
    ),
    "control_tokens_unescapable": (
        "control-token spelling[s] in the data became [a control token|control tokens], which this "
        "tokenizer cannot avoid"
    ),
    "rows_after_open_quote": (
        "quote[s] in a CSV [is|are] never closed, and the lines that follow were read as rows. "
        "They may be pieces of one cell"
    ),
    "no_start": (
        "of llm.c's files start[s|] in the middle of a document, whose rest is kept as one. Unless "
        "its start is in another split, check --tokenizer, and that no numbered file is missing or "
        "out of order"
    ),
    "ids_unread": (
        "record[s] or table[s] [has|have] `input_ids` and a mask beside the text, which was read "
        "in their place. For the ids, pass --field input_ids; for the text, name it with --field"
    ),
    "no_eos": (
        "document[s] of ids [does|do] not end with the EOS, and [is|are] kept so. If that is not "
        "meant, check --tokenizer and --eos-token; if it is, pass --no-eos"
    ),
    "chunks_short": "chunk[s] [is|are] under --min-tokens (by default 50), and [was|were] kept",
    "stop_appended": "chat[s] got a stop token at the end, as the chat template prints none",
    "thinking_prompt_differs": (
        "chat[s] [has|have] a turn with no reasoning, though the generation prompt opens a think "
        "block. If the model is to answer without thinking, pass --var enable_thinking=false"
    ),
    "reasoning_redacted": "chat[s] [has|have] redacted reasoning, and [is|are] trained without it",
    "system_column_unused": (
        "chat[s] [has|have] a system message, and another system prompt in a column, which was not "
        "used"
    ),
    "system_unused": (
        "prompt[s] [is a plain string, which gets|are plain strings, which get] no template, and "
        "so no system prompt. To make chats of them, pass --user and --assistant"
    ),
    "prompts_flagged": (
        "chat[s] [has|have] a flag that asks to train a message that is not the assistant's. Only "
        "--train-on all does that"
    ),
    "label_unread": (
        "chat[s] [has|have] a `label` such as 0 or false, and [is|are] trained. If that marks a "
        "bad answer, pass --label-field label; otherwise --ignore-key label"
    ),
    "two_outputs": (
        "record[s] [has|have] a list of two texts as the `output`, which is trained as JSON. If "
        "they are a chosen and a rejected answer, name them so with --transform"
    ),
    "no_prompt": (
        "chat[s] [has|have] only the assistant's messages, so answers are trained with no prompt. "
        "Preference data needs no --field"
    ),
}
NOTES |= WARNINGS
