"""Three saves and a restore with Orbax's default logger."""

import sys

import numpy as np
import orbax.checkpoint as ocp
from absl import logging

logging.use_absl_handler()
logging.set_verbosity(logging.INFO)

state = {"weights": np.arange(8.0)}
with ocp.CheckpointManager(sys.argv[1]) as manager:
    for step in (10, 20, 30):
        manager.save(step, args=ocp.args.StandardSave(state))
    manager.wait_until_finished()
    manager.restore(30, args=ocp.args.StandardRestore(state))
