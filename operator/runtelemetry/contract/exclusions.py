"""What is not uploaded unless a user says otherwise. None of these patterns hides an event file."""

_TEMPORARY_FILES = ("*.tmp", "*.tmp-*", "*.partial", "*.part", "*.swp", "*~", "*.lock", ".nfs*", "lost+found")
_CRASH_DUMPS = ("core.[0-9]*", "core.*.[0-9]*")
_CHECKPOINT_FOLDERS = (
    "checkpoints",
    "checkpoint-[0-9]*",  # Hugging Face
    "checkpoint_[0-9]*",  # Flax, Ray Train and Accelerate
    "global_step[0-9]*",  # DeepSpeed
    "global_step_[0-9]*",  # verl
    "iter_[0-9][0-9][0-9][0-9][0-9][0-9][0-9]",  # Megatron
    "*.orbax-checkpoint-tmp*",
    "**/[0-9]*/items",  # These three are the items of an Orbax step.
    "**/[0-9]*/default/d",
    "ocdbt.process_[0-9]*",
)
_CHECKPOINT_FILES = (
    "*.ckpt",
    "*.pt",
    "*.pth",
    "*.pth.tar",
    "*.pt.tar",
    "*.safetensors",
    "*.distcp",
    "*.ocdbt",
    "*.h5",
    "*.hdf5",
    "*.keras",
    "*.nemo",
    "*.gguf",
    "*.onnx",
    "*.pdparams",
    "*.pdopt",
    "*.data-[0-9]*-of-[0-9]*",  # TensorFlow
    "*ckpt*.index",
    "*model*.bin",
    "*model*.msgpack",
    "optimizer*.bin",
    "scheduler*.bin",
)

DEFAULT_EXCLUSIONS = (*_TEMPORARY_FILES, *_CRASH_DUMPS, *_CHECKPOINT_FOLDERS, *_CHECKPOINT_FILES)
