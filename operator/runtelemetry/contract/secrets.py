"""Takes credentials out of text that goes into a log, a status or a bucket."""

import re
from collections.abc import Iterable

HIDDEN = "[redacted]"
_SHORTEST_SECRET = 6
_NAME = r"(?:secret|token|password|passwd|signature|credential|(?:access|api|private|secret)[_-]?key)"
_SECRET_VARIABLE = re.compile(rf"{_NAME}(?!.*_(?:FILE|PATH|URI)$)(?!S$)(?!IZER)", re.IGNORECASE)
_KEY = rf"(?:{_NAME}(?:[_-]?id)?|[_.-](?:key|pass|pwd|auth))"
_FLAG = rf"--[\w.-]{{0,40}}?(?:{_NAME}|key|auth|pwd|(?<=[_.-])pass)(?:[_-]id)?"
_QUOTE = r"""\\{0,3}["']"""  # It is escaped where one string is shown inside another.
_NEXT_IN_LIST = rf"{_QUOTE},\s*b?"
_USER_FLAG, _USER = r"(?-i:-[uU]|--(?:proxy-)?user)", r"(?:\w[\w.@+\\-]{0,99})?:(?!//)"
_HEADER = r"\b(?:authorization|cookie)"
_BEFORE_VALUE = re.compile(rf"(?:{_FLAG}|-{_NAME})(?:=| (?!-))|{_USER_FLAG}[ =]?{_USER}", re.IGNORECASE)
_SECRET_IN_TEXT = re.compile(
    rf"""(?P<opening> {_HEADER}:[ ]*(?:(?:bearer|basic)[ ]+)?(?![ ]) | ["']{_FLAG}=(?!\\*["'])
                    | (?<![^\s"']){_USER_FLAG}(?:{_NEXT_IN_LIST}|[ =]){_QUOTE}{_USER} )
         [^"'\n]+
       | (?P<kept> {_KEY}= | [?&]sig= | \bwandb\s+login\s+(?!-)
                 | (?:{_KEY}|{_HEADER}){_QUOTE}\s*:\s*b?(?={_QUOTE})
                 | (?:passw(?:or)?d|api[_-]?key)(?:{_QUOTE})?:[ ]* | (?<=\w)-(?:key|token|secret):[ ]*
                 | (?<![^\s"'])(?: {_FLAG}(?:\s+(?!-)|=|{_NEXT_IN_LIST}(?={_QUOTE}(?!--)))
                                 | {_USER_FLAG}(?:\s+|=)?{_USER} ) )
         (?: (?P<quote>{_QUOTE})(?:(?!(?P=quote))\\?.)*(?P=quote)? | [^&"',\s]+(?:,[^&"',\s]+)* )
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
    text = _SECRET_IN_TEXT.sub(_hide, text)
    return text.encode(errors="backslashreplace").decode()


def scrub_command(words: Iterable[str], variables: Iterable[tuple[str, str]]) -> tuple[str, ...]:
    """A flag's value may be the next word, so each word is judged behind the one before it."""
    variables, clean, flag = list(variables), [], ""
    for word in words:
        pair = f"{flag} {word}"
        if (found := _BEFORE_VALUE.match(pair)) and found.end() > len(flag):
            clean.append(pair[len(flag) + 1 : found.end()] + HIDDEN)
        elif found := _BEFORE_VALUE.match(word):
            clean.append(found[0] + HIDDEN)
        else:
            clean.append(scrub(word, variables))
        flag = word
    return tuple(clean)


def _hide(found: re.Match[str]) -> str:
    return (found["opening"] or found["kept"] or found["scheme"] or found["user"] or "") + HIDDEN
