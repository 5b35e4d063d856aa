#!/bin/sh
# From three weighted sources to Megatron. Run it in a folder that holds mix.toml and its inputs.
set -eu
tokenmill build mix.toml
tokenmill inspect corpus
tokenmill export corpus -o megatron --format megatron --unique --validation 0.02 --shuffle --overwrite
