"""Console output in the forms that training frameworks give it, with made-up numbers."""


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

ORBAX = (
    b"I0102 11:00:00.123456 1403 standard_logger.py:34] {'step': 10, 'event_type': 'save', "
    b"'directory': '/ckpt/{a}', 'reached_preemption': False, 'preemption_received_at': None, "
    b"'checkpoint_manager_blocking_duration_secs': 0.25}\n"
)
