"""Rank ConvNets on 50 condensed digits with NNI, and check that ranking against the real data."""

import tempfile
from pathlib import Path

import dctoolkit
from dctoolkit_nni import ConvNetSpace, check_proxy, search

space = ConvNetSpace((1, 8, 8), 10, depths=(1, 2), widths=(8, 16))

with tempfile.TemporaryDirectory() as folder:
    file, log = Path(folder, "digits.safetensors"), Path(folder, "trials.jsonl")
    dctoolkit.compress("digits", "dm", ipc=5, steps=20, holdout=0.2).save(file)

    trials = search(space, file, trials=5, retrain=2, log=log)
    print(f"The winner is {trials[0].sample}, on which the set scores {trials[0].score:.1f}%.")
    print(trials.winner())

    # With one log, the check takes up the trials that the search has run.
    print(check_proxy(space, file, candidates=5, log=log))
