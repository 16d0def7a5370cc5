import json
import shlex
import subprocess

import pytest

from runtelemetry.contract.secrets import scrub, scrub_command


@pytest.mark.parametrize(
    "words",
    [
        ["--password", "SEKRET"],
        ["--api-key", "SEKRET and SEKRET"],
        ["--db-pass", "a,SEKRET"],
        ["--hf_token=SEKRET, SEKRET"],
        ["-u", "bob:SEKRET"],
        ["-ubob:SEKRET"],
        ["--user", "bob@example.com:SEKRET SEKRET"],
        ["--user=bob:SEKRET"],
        ["-H", "Authorization: Bearer SEKRET"],
        ["-H", "Proxy-Authorization: Basic SEKRET"],
        ["-H", "authorization:token SEKRET"],
        ["-H", "X-Api-Key: SEKRET"],
        ["--header", "PRIVATE-TOKEN: SEKRET"],
        ["-H", "Cookie: a=SEKRET; b=SEKRET"],
    ],
)
def test_a_command_keeps_its_secret_however_it_is_shown(words):
    command = ["curl", *words, "--last"]
    error = str(subprocess.CalledProcessError(1, command))
    texts = (error, json.dumps(command), json.dumps(json.dumps(command)), shlex.join(command))
    for shown in (" ".join(scrub_command(command, ())), *map(scrub, texts)):
        assert "SEKRET" not in shown and "--last" in shown


@pytest.mark.parametrize("name", ["api_key", "wandb_key", "db.pass", "Authorization", "X-Api-Key", "token"])
@pytest.mark.parametrize("value", ["SEKRET", 'it\'s "a" SEKRET', b"SEKRET"])
def test_a_dict_keeps_its_secret(name, value):
    shown = scrub(repr({name: value, "lr": 0.1}))
    assert "SEKRET" not in shown and shown.endswith("'lr': 0.1}")


def test_a_line_that_is_cut_inside_a_secret_keeps_it():
    assert scrub("['--password', 'SEK\nnext") == "['--password', [redacted]\nnext"


@pytest.mark.parametrize(
    "command",
    [
        "python -u train.py --tokenizer gpt2 --max_tokens=512 --user bob",
        "python -u -m train --use-auth --bypass cache",
        "fetch -u https://example.com:8080/a",
    ],
)
def test_an_ordinary_command_stays(command):
    words = command.split()
    assert (scrub(command), scrub(repr(words))) == (command, repr(words))
    assert scrub_command(words, ()) == tuple(words)
