"""Any text as a name template and as a file pattern, with any run name and any file."""

from contextlib import suppress

from runtelemetry.contract.settings import Identity
from runtelemetry.templates import FilePattern, TemplateError, any_of, identity_fields, remote_name

SEEDS = [
    b"{run_name}/memory/rank{rank:03d}/{file_name}\nllama\ntraces/a.pickle",
    b"{namespace}/{run_name:_>8}/{path}\n../..\na/{b}.json",
    b"**/rank{local_rank}.{batch}.pt.[a-z]race.*\n7\nx/rank0.12.pt.trace.json",
    b"checkpoints/**/[!a]?*\nrun\ncheckpoints/1/shard",
]


def check(data):
    text, run_name, path = [*data.decode(errors="surrogateescape").split("\n", 2), "", ""][:3]
    path = "/".join(part for part in path.split("/") if part not in ("", ".", "..")) or "file"
    fields = identity_fields(Identity("team", run_name, rank=run_name or 3))
    with suppress(TemplateError):
        name = remote_name(text, fields, path)
        assert not {"", ".", ".."} & set(name.split("/")), "the name is a file below the prefix"
        assert "{" not in name or "{" in run_name + path, "no placeholder is left"
    with suppress(TemplateError):
        captured = FilePattern(text).match(path)
        assert all(value in path and "/" not in value for value in (captured or {}).values())
        assert captured is None or any_of([text])(path), "what a rule includes, the same glob excludes"
