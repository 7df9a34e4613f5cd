"""Writes one Lua case file per family: generate.py OUT_DIR [--big] [--seed N] [FAMILY...]"""
import argparse
import importlib
from pathlib import Path

import torch

import caselib

HEADER = "-- Written by spec/conformance/reference/generate.py.\nlocal M, case = ...\n"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", type=Path)
parser.add_argument("families", nargs="*")
parser.add_argument("--big", action="store_true")
parser.add_argument("--seed", type=int, default=1)
options = parser.parse_intermixed_args()
torch.set_num_threads(1)
options.out.mkdir(parents=True, exist_ok=True)
for family in options.families or sorted(p.stem for p in (Path(__file__).parent / "families").glob("[a-z]*.py")):
    importlib.import_module(f"families.{family}")
    names = [name for name, spec in caselib.REGISTRY.items() if spec["family"] == family]
    rows = [row for name in names for row in caselib.cases_of(name, options.seed, options.big)]
    text = HEADER + "".join(f"case{caselib.lua(row)}\n" for row in rows)
    (options.out / f"{family}.lua").write_text(text)
    print(f"{family}: {len(names)} ops, {len(rows)} cases, {len(text) // 1024} KiB")
