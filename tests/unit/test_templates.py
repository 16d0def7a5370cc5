import fnmatch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtelemetry import templates
from runtelemetry.contract.settings import Identity
from runtelemetry.templates import FilePattern, TemplateError, any_of, remote_name, render

FIELDS = templates.identity_fields(Identity("ns", "r1", rank=3, pod="p"))


@pytest.mark.parametrize(
    ("template", "path", "name"),
    [
        ("{run_name}/mem/{rank}", "deep/a.pickle", "r1/mem/3/a.pickle"),
        ("{run_name}/mem/{rank:03d}/{file_name}", "deep/a.pickle", "r1/mem/003/a.pickle"),
        ("{run_name}/{path}", "deep/a.pickle", "r1/deep/a.pickle"),
        ("{run_name}/rank{rank}.pickle", "a.pickle", "r1/rank3.pickle"),
        ("{run_name}/v1.2", "a.pickle", "r1/v1.2/a.pickle"),
        ("/{run_name}//x.pickle/", "a.pickle", "r1/x.pickle/a.pickle"),
        ("{run_name}", "{rank}.txt", "r1/{rank}.txt"),
    ],
)
def test_remote_names(template, path, name):
    assert remote_name(template, FIELDS, path) == name


@pytest.mark.parametrize(
    ("template", "remedy"),
    [
        ("{rnak}", "did you mean {rank}"),
        ("{Run_Name}", "did you mean {run_name}"),
        ("{run_name.__class__}", "not a placeholder"),
        ("{run_name[0]}", "not a placeholder"),
        ("{run_name!r}", "not a placeholder"),
        ("{}", "choose from"),
        ("{{rank}}", "stray brace"),
        ("{rank", "stray brace"),
        ("{rank:999999999d}", "unsupported format"),
        ("a/../b", "leave its folder"),
        ("{path}/{file_name}", "repeat the file's name"),
    ],
)
def test_a_bad_template_is_refused_with_its_remedy(template, remedy):
    with pytest.raises(TemplateError) as error:
        templates.check(template, [*templates.IDENTITY_FIELDS, *templates.FILE_FIELDS])
    assert remedy in str(error.value)


def test_a_number_format_takes_captured_digits_and_leaves_other_text():
    assert render("{batch:05d}/{rank:03d}", {"batch": "42", "rank": "launcher"}) == "00042/launcher"


@given(st.text("./{}a", max_size=8), st.text("./{}a", max_size=8))
def test_no_value_leaves_the_prefix(run_name, path):
    segments = remote_name("x/.{run_name}/{path}", FIELDS | {"run_name": run_name}, path).split("/")
    assert segments[0] == "x"
    assert not {"", ".", ".."} & set(segments)


def test_a_pattern_captures_fields_at_any_depth():
    pattern = FilePattern("rank{local_rank}.{batch}.memory_snapshot.pickle")
    assert pattern.match("run/torch_traces/rank2.17.memory_snapshot.pickle") == {
        "local_rank": "2",
        "batch": "17",
    }
    assert pattern.match("rank2.memory_snapshot.pickle") is None


@pytest.mark.parametrize(
    ("glob", "matching", "others"),
    [
        ("**/*.ckpt", ["a.ckpt", "x/y/a.ckpt", "a.ckpt/shard0"], ["a.ckpt.json", "ackpt"]),
        ("out/*.txt", ["out/a.txt"], ["x/out/a.txt", "out/x/a.txt"]),
        ("/top", ["top", "top/a"], ["x/top"]),
        ("cache/", ["cache/a", "x/cache/y/a"], ["cache", "cached/a"]),
        ("checkpoint-[0-9]*", ["checkpoint-500/model.bin"], ["checkpoint-events.jsonl"]),
    ],
)
def test_exclusions_work_as_in_gitignore(glob, matching, others):
    excluded = any_of([glob])
    assert [path for path in matching + others if excluded(path)] == matching


@pytest.mark.parametrize("glob", ["", "*.{pt,pth}", "{a}{a}", "{namespace}", "[9-0]", "**/a/**/b/**/c/**/d"])
def test_a_bad_pattern_is_refused(glob):
    with pytest.raises(TemplateError):
        FilePattern(glob)


@given(
    st.lists(st.sampled_from(["a", "b", "*", "?", "[ab]", "[!a]"]), min_size=1), st.text("abc", min_size=1)
)
def test_within_one_name_a_pattern_agrees_with_fnmatch(tokens, name):
    glob = "".join(tokens)
    assert (FilePattern(glob).match(name) is not None) == fnmatch.fnmatchcase(name, glob)


@pytest.mark.timeout(20)
def test_many_wildcards_do_not_backtrack_without_end():
    assert FilePattern("*a" * 60 + "b").match("a" * 255) is None
