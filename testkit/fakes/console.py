"""Console output in the forms of training frameworks, with made-up numbers, and a throttle to feed."""

import itertools

from runtelemetry.relay.limits import Limits
from runtelemetry.relay.throttle import Throttle

OUT, ERR = 0, 1


class Run:
    """A throttle on a clock that the test moves."""

    def __init__(self, **limits):
        self.now = 0.0
        self.throttle = Throttle(Limits(**limits), self.now)
        self.shown = [b"", b""]

    def feed(self, *chunks, stream=OUT, seconds_each=0):
        for chunk in chunks:
            self.shown[stream] += self.throttle.feed(stream, chunk, self.now)
            if seconds_each:
                self.wait(seconds_each)
        return self

    def wait(self, seconds):
        self.now += seconds
        return self._add(self.throttle.tick(self.now))

    def finish(self, failed=False):
        return self._add(self.throttle.finish(self.now, failed))

    def _add(self, outputs):
        self.shown = [old + new for old, new in zip(self.shown, outputs, strict=True)]
        return self

    @property
    def out(self):
        return self.shown[OUT]

    @property
    def err(self):
        return self.shown[ERR]


def flood(count):
    return b"".join(b"row %d\n" % number for number in range(count))


def whole(frame):
    return frame.lstrip(b"\b\r") + b"\n"


def chunked(data, cuts):
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    return [data[start:end] for start, end in itertools.pairwise(edges) if end > start]


def maxtext(step, loss="2.345"):
    return (
        f"I0102 11:00:{step % 60:02d}.123456 1403 metric_logger.py:221] completed step: {step}, "
        f"seconds: 1.234, TFLOP/s/device: 150.100, Tokens/s/device: 3300.000, "
        f"total_weights: 65536, loss: {loss}\n"
    ).encode()


def composer(step, loss="2.345"):
    return (
        f"[batch={step}/5000]:\n\t Train time/batch: {step}\n\t Train loss/train/total: {loss}\n"
        "\t Train metrics/train/Error: 0.1250\n"
    ).encode()


def hugging_face(step, loss="2.345"):
    return f"{{'loss': '{loss}', 'grad_norm': '1.1', 'learning_rate': '1e-05', 'epoch': '{step}'}}\n".encode()


def marked(step, total=300):
    """What `tqdm.write` does to Hugging Face's bar: a wipe, and the frame again."""
    return f"\r{' ' * 40}\r\r {100 * step // total}%|#   | {step}/{total} [00:12<00:18,  9.90it/s]\r".encode()


def torchtitan(step, loss="2.345", rank=0):
    return (
        f"[rank{rank}]:[titan] 2027-01-02 11:00:00,123 - root - INFO - \x1b[31mstep: {step:2}  "
        f"\x1b[32mloss: {loss:>8}  \x1b[36mmemory: 40.10GiB(50.65%)  \x1b[34mtps: 6,100\x1b[39m\n"
    ).encode()


def megatron(step, loss="2.345"):
    healthy = loss not in ("nan", "inf")
    return (
        f" [2027-01-02 11:00:00.123456] iteration {step:8}/    5000 | consumed samples: {step * 512:12} | "
        f"elapsed time per iteration (ms): 1234.5 | {f'lm loss: {loss}E+00 | ' * healthy}loss scale: 1.0 | "
        f"number of skipped iterations:   0 | number of nan iterations:   {int(not healthy)} |\n"
    ).encode()


def ray(step, loss="2.345"):
    return f"(RayTrainWorker pid=412) Reporting training result {step}: {{'loss': {loss}}}\n".encode()


def lightning(step, loss="2.345", total=300):
    filled = 10 * step // total
    bar = "█" * filled + " " * (10 - filled)
    counts = f"{step}/{total} [00:12<00:18,  9.90it/s, v_num=0, loss={loss}]"
    return f"\rEpoch 0: {100 * step // total:3}%|{bar}| {counts}".encode()


def keras(step, loss="2.345", total=300):
    bar = "\x1b[32m" + "━" * 8 + "\x1b[0m\x1b[37m" + "━" * 12 + "\x1b[0m"
    frame = f"\x1b[1m{step:3}/{total}\x1b[0m {bar} \x1b[1m3:10\x1b[0m 39ms/step - loss: {loss}"
    return ("\b" * 60 + "\r" + frame).encode()


def ultralytics(step, total=300):
    bar = f"{100 * step // total}% ━━━───── {step}/{total}"
    return f"  41/100  2.93G  0.0356  640: {bar} 7.2it/s 15.0s<39.7s\n".encode()


STEP_LINES = (maxtext, composer, hugging_face, torchtitan, megatron, ray)
BARS = (lightning, keras)

TRACEBACK = b"""Traceback (most recent call last):
  File "/app/train.py", line 41, in step
    logger.log(INFO, batch["x"])
                     ~~~~~^^^^^
KeyError: 'x'

During handling of the above exception, another exception occurred:

Traceback (most recent call last):
  File "/app/train.py", line 90, in <module>
    main()
RuntimeError: CUDA error: device-side assert triggered
Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.
"""

NATIVE_STACK = b"""terminate called after throwing an instance of 'c10::DistBackendError'
  what():  [PG ID 0 Rank 1] Process group watchdog thread terminated with exception
Exception raised from checkTimeout at /src/ProcessGroupNCCL.cpp:618 (most recent call first):
frame #0: c10::Error::Error(c10::SourceLocation, std::string) + 0x96 (0x7f3b in /lib/libc10.so)
frame #1: c10d::ProcessGroupNCCL::watchdogHandler() + 0x233 (0x7f3c in /lib/libtorch_cuda.so)
frame #2: <unknown function> + 0x145c0 (0x7f3d in /lib/libtorch.so)
frame #3: clone + 0x44 (0x7f3e in /lib/libc.so.6)
"""

STACKS = (
    TRACEBACK,
    NATIVE_STACK,
    b"""Traceback (most recent call last):
  File "/app/model.py", line 7, in training_step
    return {'loss': 0.5 * self.criterion(x)}
  File "/app/data.py", line 12, in __next__
    log(DEBUG, next(self.rows))
StopIteration
""",
    b"""*** SIGSEGV received at time=1798887600 on cpu 3 ***
PC: @     0x7f3b2c4d5e6f  (unknown)  xla::Execute()
    @     0x7f3b2c4d1111       3792  (unknown)
    @     0x55d0c0de2222        112  main
""",
    b"""[node-3:04121] *** Process received signal ***
[node-3:04121] Signal: Bus error (7)
[node-3:04121] [ 0] /lib/x86_64-linux-gnu/libc.so.6(+0x42520)[0x7f1c8e642520]
[node-3:04121] [ 1] python(_start+0x25)[0x55aa01c2d0a5]
""",
    b"""Exception in thread "main" java.lang.IllegalStateException: no executor
\tat org.example.Driver.run(Driver.java:41)
\tat org.example.Driver.main(Driver.java:9)
""",
    b"""thread 'tokenizer' panicked at src/lib.rs:10:5:
index out of bounds: the len is 3 but the index is 7
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace
""",
)

ERROR_LINES = (
    b"ValueError: the model returned no loss, only {'loss': None}",
    b"ValueError: 0.5 is not a step size",
    b"RuntimeError: diverged at completed step: 120, loss: 9.1",
    b"Illegal instruction",
    b"train.sh: line 3:    41 Killed                  python train.py",
    b"free(): invalid pointer",
    b"E0102 11:00:00.123456 1403 train.py:1] the mesh is too small",
    b"[E102 06:24:44.903881913 ProcessGroupNCCL.cpp:616] [Rank 1] a collective hangs",
    b"2027-01-02 06:27:57.594197: F xla/device.cc:49] the device is gone",
    b"[NeMo W 2027-01-02 11:00:00 exp_manager:773] no version folders",
    b"[W 2027-01-02 11:00:00,123] the trial was pruned",
    b"[01/02/2027-11:00:00] [TRT] [E] the engine is stale",
    b"2027-01-02 11:00:00.123 | CRITICAL | train:main:9 - the disk is gone",
    b"[2027-01-02 11:00:00.123] [loader] [critical] the disk is gone",
    b"2027-01-02T11:00:00Z\twarn\tthe cache is cold",
    b"11:00AM WRN the cache is cold",
    b"SEVERE: the cache is gone",
    b"W, [2027-01-02T11:00:00.123 #41] the cache is cold",
    b'{"message": "%s", "severity": "CRITICAL"}' % (b"the disk is gone " * 12),
    b"ts=2027-01-02 lvl=eror msg=gone",
    b"INFO launcher: worker 3: ERROR the disk is gone",
    b"INFO launcher: worker 3: KeyError: 'x'",
)

ORBAX = (
    b"I0102 11:00:00.123456 1403 standard_logger.py:34] {'step': 10, 'event_type': 'save', "
    b"'directory': '/ckpt/{a}', 'reached_preemption': False, 'preemption_received_at': None, "
    b"'checkpoint_manager_blocking_duration_secs': 0.25}\n"
)
