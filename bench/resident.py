"""The twin of resident.lua."""
import re
from pathlib import Path


def peak_kib():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
