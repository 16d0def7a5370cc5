"""Takes credentials out of text that goes into a log, a status or a bucket."""

import re
from collections.abc import Iterable

HIDDEN = "[redacted]"
_SHORTEST_SECRET = 6
_NAME = r"(?:secret|token|password|passwd|signature|credential|(?:access|api|private|secret)[_-]?key)"
_SECRET_VARIABLE = re.compile(rf"{_NAME}(?!.*_(?:FILE|PATH|URI)$)(?!S$)(?!IZER)", re.IGNORECASE)
_SECRET_IN_TEXT = re.compile(
    rf"""(?P<kept> {_NAME}(?:[_-]?id)?(?:=|["']\s*:\s*(?=["'])) | [_.-](?:key|pass|pwd|auth)= | [?&]sig=
                 | (?<!\S)--[\w.-]{{0,40}}?(?:{_NAME}|key|auth)(?:[_-]id)?\s+(?!-) | \bwandb\s+login\s+(?!-) )
         (?: "[^"\n]*" | '[^'\n]*' | [^&"',\s]+ )
       | (?P<scheme>\b(?:bearer|basic)\s+)[\w.~+/=-]{{12,}}
       | (?P<user>://)[^/\s@]+(?=@)
       | \b(?-i:(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[bpa]-|AKIA|ASIA|AIza|ya29\.)(?=[\w-]*[A-Z]))
         [\w-]{{16,}}
       | -----BEGIN[\s\S]*""",
    re.IGNORECASE | re.VERBOSE,
)


def scrub(text: str, variables: Iterable[tuple[str, str]] = ()) -> str:
    """The values of those `variables` whose names suggest a secret go too, wherever they stand."""
    for name, value in variables:
        secret = value.strip()  # A Secret often ends in a newline, which an error shows escaped.
        if len(secret) >= _SHORTEST_SECRET and _SECRET_VARIABLE.search(name):
            text = text.replace(secret, HIDDEN)
    text = _SECRET_IN_TEXT.sub(lambda m: (m["kept"] or m["scheme"] or m["user"] or "") + HIDDEN, text)
    return text.encode(errors="backslashreplace").decode()


def scrub_command(words: Iterable[str], variables: Iterable[tuple[str, str]]) -> tuple[str, ...]:
    """A flag's value may be the next word, so each word is judged behind the one before it."""
    variables, clean, flag = list(variables), [], ""
    for word in words:
        is_value = flag.startswith("-") and "=" not in flag and scrub(f"{flag} x").endswith(HIDDEN)
        clean.append(HIDDEN if is_value and not word.startswith("-") else scrub(word, variables))
        flag = word
    return tuple(clean)
