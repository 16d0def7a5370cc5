import random
from traceback import format_exception

import pytest

from runtelemetry.runs.signatures import CONTEXT_LINES, EFFECTS, explain


def traceback(error, prefix=""):
    lines = [
        "Traceback (most recent call last):",
        '  File "/app/train.py", line 31, in <module>',
        '    step(batch=1) if "CUDA out of memory" not in note else step(batch=2)',
        error,
    ]
    return "".join(f"{prefix}{line}\n" for line in lines)


def launcher(code=1):
    return (
        "W0102 15:36:19 api.py:1012] Sending process 6904 closing signal SIGTERM\n"
        f"E0102 15:36:19 api.py:986] failed (exitcode: {code}) local_rank: 0 (pid: 6903) of binary: python\n"
        + traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")
        + "Root Cause (first observed failure):\n[0]:\n  rank      : 1 (local_rank: 0)\n"
    )


STEPS = "".join(f"step {step} loss 2.5\n" for step in range(5))
GLOO = "RuntimeError: [/gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.1.2.3]:4711"
WATCHDOG = "[Rank 3] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7, OpType=ALLREDUCE)"
DURING = "\nDuring handling of the above exception, another exception occurred:\n\n"


@pytest.mark.parametrize(
    ("kind", "line", "peer"),
    [
        ("GpuMemory", "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.", ""),
        ("GpuMemory", "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate", ""),
        ("GpuMemory", "XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8", ""),
        ("Exception", "RpcError: RESOURCE_EXHAUSTED: Quota exceeded", ""),
        ("HostMemory", "MemoryError", ""),
        ("GpuHardware", "RuntimeError: CUDA error: uncorrectable ECC error encountered", ""),
        ("CudaError", "RuntimeError: CUDA error: an illegal memory access was encountered", ""),
        ("DataLoader", "RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error.", ""),
        ("NonFiniteLoss", "RuntimeError: Rank 0, node a, device 0, iteration 5: Unexpected result nan", ""),
        ("CollectiveMismatch", "RuntimeError: Detected mismatch between collectives on ranks.", ""),
        ("Exception", "ValueError: bad batch 12 at step 40", ""),
        ("Exception", "data.ShardMissing: part-7", ""),
        ("Timeout", "RuntimeError: [unbound_buffer.cc:78] Timed out waiting 5000ms for recv operation", ""),
        ("Timeout", "RuntimeError: [Rank 0]: Ranks 2 failed to pass monitoredBarrier in 5000 ms", "2"),
        ("PeerLost", GLOO, "10.1.2.3"),
        ("PeerLost", GLOO.replace("10.1.2.3", "fd00::a:1"), "fd00::a:1"),
        ("PeerLost", "torch.distributed.DistNetworkError: Failed to recv, got 0 bytes.", ""),
    ],
)
@pytest.mark.parametrize(
    "prefix", ["", "[rank1]: ", "[default0]:[rank1]: ", "\x1b[36m(Worker pid=7)\x1b[0m "]
)
def test_the_error_is_found_before_the_launchers_closing_words(kind, line, peer, prefix):
    found = explain(STEPS + traceback(line, prefix) + launcher())
    assert (found.kind, found.line, found.peer, found.is_effect) == (kind, line, peer, kind in EFFECTS)
    assert found.context == tuple(traceback(line).splitlines())


@pytest.mark.parametrize(
    ("console", "kind"),
    [
        (STEPS, None),
        (STEPS + launcher(), "Launcher"),
        (STEPS + launcher(-9), "Killed"),
        (f"50%|#| 5/10 [00:01<00:01, 4it/s][rank3]:[E102 Group.cpp:6] {WATCHDOG}\n{launcher(-6)}", "Timeout"),
        (traceback(GLOO, "[rank0]: ") + traceback("KeyError: 1", "[rank1]: "), "Exception"),
        (traceback("KeyError: 1", "[rank1]: ") + "step 6 loss 2\n" * 7 + traceback(GLOO), "Exception"),
        (traceback("OSError: retried") + STEPS + traceback(GLOO), "PeerLost"),
        (traceback("OSError: retried") + STEPS, None),
        (traceback(GLOO) + DURING + traceback("AssertionError: no group"), "PeerLost"),
        (traceback("_queue.Empty") + DURING + traceback(GLOO), "PeerLost"),
        (traceback(GLOO) + "Exception ignored in: <function>\n" + traceback("TypeError: x"), "PeerLost"),
        (traceback("torch.distributed.elastic.SignalException: Process 1 got signal: 15"), None),
        (traceback("KeyboardInterrupt"), None),
        (traceback("_queue.Empty") + DURING + traceback("KeyboardInterrupt"), None),
    ],
)
def test_causes_are_told_from_effects_and_from_what_was_survived(console, kind):
    found = explain(console)
    assert (found and found.kind) == kind


def test_buffered_step_lines_may_follow_the_exception_that_ended_the_trainer():
    assert explain(traceback("KeyError: 1") + STEPS, raised=True).line == "KeyError: 1"
    assert explain(traceback("KeyError: 1") + STEPS * 200, raised=True) is None


def test_jax_names_its_suspect_on_a_later_line():
    console = "tasks are unhealthy (stopped sending heartbeats):\n/job:jax_worker/replica:0/task:5\n"
    assert explain(console).peer == "5"


def test_evidence_is_short_and_holds_no_credentials():
    found = explain(
        ("x" * 9000 + "\n") * 99 + "OSError: https://me:hunter22@host/a?token=abcdef " + "y" * 9000
    )
    assert "hunter22" not in repr(found) and "abcdef" not in repr(found)
    assert len(found.context) == CONTEXT_LINES and len(repr(found)) < 6000


def test_any_jumble_of_lines_gives_one_of_its_own_lines_or_nothing():
    pool = (
        STEPS + traceback(GLOO, "[rank0]: ") + DURING + launcher() + traceback("KeyError: 1")
    ).splitlines()
    for seed in range(200):
        chance = random.Random(seed)
        console = "\n".join(line[chance.choice((0, 0, 3)) :] for line in chance.choices(pool, k=12))
        found = explain(console)
        assert found is None or (found.line in console and found.line in map(str.strip, found.context))


def test_the_first_lines_of_a_long_message_are_kept():
    error = traceback("ValueError: bad settings:")
    assert explain(error + "  lr\nwidth\n" + launcher()).context[-3:] == (
        "ValueError: bad settings:",
        "  lr",
        "width",
    )
    assert explain(error + "more\n" * 50).context.count("more") == 5


OUT_OF_MEMORY = "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB"


@pytest.mark.parametrize(("prefix", "after"), [("", ""), ("[rank1]: ", launcher())])
def test_an_error_that_was_caught_does_not_hide_the_fatal_one(prefix, after):
    found = explain(
        traceback(OUT_OF_MEMORY) + "trying 16\n" + traceback("KeyError: 'labels'", prefix) + after
    )
    assert (found.kind, found.line) == ("Exception", "KeyError: 'labels'")
    assert found.context[0] == f"(Earlier: {OUT_OF_MEMORY})"


@pytest.mark.parametrize(
    "console",
    [
        "Exception in thread Thread-1:\n" + traceback(OUT_OF_MEMORY) + traceback("_queue.Empty"),
        traceback(OUT_OF_MEMORY) + traceback("RuntimeError: NCCL error") + launcher(),
        traceback(OUT_OF_MEMORY, "[rank1]: ") + traceback("RuntimeError: NCCL error", "[rank0]: "),
        traceback(OUT_OF_MEMORY) + DURING + traceback("AssertionError: no group"),
    ],
)
def test_a_known_error_beats_what_it_sets_off_elsewhere(console):
    assert explain(console).kind == "GpuMemory"


@pytest.mark.parametrize(
    ("before", "earlier"),
    [
        (
            "batch 256 failed: CUDA out of memory\nUsing batch size 64\n",
            "batch 256 failed: CUDA out of memory",
        ),
        (traceback("ValueError: the cause") + DURING, "ValueError: the cause"),
    ],
)
def test_what_led_up_to_the_fatal_exception_is_shown_and_not_blamed(before, earlier):
    found = explain(before + traceback("KeyError: 1"))
    assert (found.line, found.context[0]) == ("KeyError: 1", f"(Earlier: {earlier})")


def test_an_exception_that_the_program_got_over_is_no_cause():
    console = traceback("ModuleNotFoundError: apex") + "no apex, falling back\n/data does not exist\n"
    assert explain(console, raised=True) is None


def test_a_group_of_exceptions_is_named_by_a_member():
    error = ExceptionGroup("tasks", [ValueError("bad shard")])
    with pytest.raises(ExceptionGroup):
        raise error
    assert explain("".join(format_exception(error))).line == "ValueError: bad shard"


@pytest.mark.parametrize(("place", "kind"), [("dataloader.py", "DataLoader"), ("reducer.py", "Launcher")])
def test_a_traceback_that_breaks_off_while_it_waits_for_a_batch(place, kind):
    lines = "Traceback (most recent call last):", f'  File "/{place}", line 9, in _get_data', "    wait()"
    assert explain("".join(f"[rank1]: {line}\n" for line in lines) + launcher()).kind == kind
