"""Commands for a user to copy, in which the user's own text stays text."""

import os
import re
import shlex
from collections.abc import Iterable


def command_line(words: Iterable[object], windows: bool = os.name == "nt") -> str:
    """Join words so that both `sh` and `cmd.exe` read them, or else this system's shell does."""
    return " ".join(_quoted(str(word), windows) for word in words)


def _quoted(word: str, windows: bool) -> str:
    if re.fullmatch(r"[\w@+=:,./-]+|[\w=.-]+%", word):
        return word
    if not re.search(r'["$`\\!%]', word):
        return f'"{word}"'  # cmd.exe knows no single quotes
    if not windows:
        return shlex.quote(word)
    # cmd.exe expands %NAME% even within quotes, and a backslash before a quote would escape it.
    pieces = (
        re.sub(r'(\\+)(?="|$)', r"\1\1", piece).replace('"', '""') for piece in word.split("%")
    )
    return "^%".join(f'"{piece}"' for piece in pieces)
