"""with_datatrove.py FOLDER OUT TOKENIZER_JSON EOS: two workers, a file each, no shuffling."""

import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer

if __name__ == "__main__":
    folder, out, tokenizer, eos = sys.argv[1:]
    step = DocumentTokenizer(
        f"{out}/tokens", tokenizer_name_or_path=tokenizer, eos_token=eos, shuffle_documents=False
    )
    LocalPipelineExecutor(
        [JsonlReader(folder), step], tasks=2, workers=2, logging_dir=f"{out}/logs"
    ).run()
