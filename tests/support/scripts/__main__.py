"""Record what PsyNeuLink gives for every script."""

import gc
import json
import multiprocessing
import warnings

import psyneulink
import torch

from support.scripts import RECORDED, SCRIPTS, plain


def record(name):
    warnings.simplefilter("ignore")
    return f"{json.dumps(name)}: {json.dumps(plain(SCRIPTS[name](psyneulink)))}"


# What is slow to load is loaded once, before the forks.
torch.optim.SGD([torch.zeros(1)])
gc.freeze()

# PsyNeuLink's names and speed depend on all that a process has built, so each script gets its own.
with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
    RECORDED.write_text(
        "{\n" + ",\n".join(pool.map(record, SCRIPTS, chunksize=1)) + "\n}\n", "utf-8"
    )
