import json

import pytest
import yaml

from dev.generate import ROOT, generated_files
from runtelemetry.api import manifests
from runtelemetry.api.manifests import ManifestError
from runtelemetry.api.resource import RunTelemetry
from testkit.manifests import STORAGE, job, resource

OBJECTS = [resource(storage=STORAGE), job()]
CLEAN = yaml.safe_dump_all(OBJECTS)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n# Source: chart/empty.yaml\n---\n\n{CLEAN}\n---\n".encode(),
        json.dumps(OBJECTS, indent="\t").encode(),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": OBJECTS}).encode("utf-8-sig"),
        CLEAN.replace("spec:\n  storage:", "spec:\n  vertex:\n  storage:").encode(),
    ],
    ids=["clean", "windows", "powershell", "helm", "json", "list", "empty-key"],
)
def test_manifests_as_people_keep_them(content):
    assert [manifest.body for manifest in manifests.parse(content, "f")] == OBJECTS


def test_a_date_stays_text():
    (manifest,) = manifests.parse(b"kind: Pod\nmetadata: {name: 2027-01-02}", "f")
    assert manifest.title == "Pod/2027-01-02"


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"kind: Pod\nmetadata:\n\tname: x", "line 3"),
        (b"kind: Pod\nkind: Job", "'kind' is set twice"),
        (b"spec: {}", "without `kind` and `metadata`"),
        ("kind: é".encode("latin-1"), "UTF-8"),
        (b"[" * 500, "nested more than"),
        (BOMB.encode(), "expands to over"),
        (b"&loop [*loop]", "expands to over"),
        (b" " * (manifests.MAX_BYTES + 1), "larger than 32 MiB"),
    ],
    ids=["tab", "twice", "no-kind", "latin-1", "deep", "aliases", "loop", "large"],
)
def test_bad_input_names_its_cause(content, cause):
    with pytest.raises(ManifestError, match=cause):
        manifests.parse(content, "f")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"storgae": {}}, "spec: there is no field 'storgae'; did you mean 'storage'?"),
        ({"flushInterval": 10}, "spec.flushInterval: must be a time with its unit"),
        ({"flushInterval": "2h"}, "from 100ms to 1h"),
        ({"logInterval": True}, "spec.logInterval: must be a number of steps"),
        ({"storage": {"url": "s3://key:secret@bucket"}}, "no credentials"),
        ({"storage": {"url": "s3://bucket/{run_name}"}}, "{run_name} is not a placeholder here"),
        ({"artifacts": [{"include": "*.x", "remoteName": "{batch}"}]}, "{batch} is not a placeholder"),
        ({"console": {"stepPattern": "step \\d+"}}, "in a group"),
        ({"vertex": {"region": "evil.example/"}}, "must be a region"),
    ],
)
def test_a_bad_value_names_its_field_and_remedy(spec, message):
    (manifest,) = manifests.parse(json.dumps(resource(**spec)).encode(), "rt.yaml")
    with pytest.raises(ManifestError) as error:
        manifest.parse(RunTelemetry)
    assert message in str(error.value)
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(("path", "text"), generated_files().items(), ids=list(map(str, generated_files())))
def test_generated_files_are_current(path, text):
    assert (ROOT / path).read_text() == text, "run `make generate`"
