"""MLflow's own client at its best. It runs in MLflow's venv: `mlflow_peer.py URL EXPERIMENT STEPS TAGS`."""

import random
import sys
import time

from mlflow import MlflowClient
from mlflow.entities import Metric

url, experiment, steps, tags = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
client = MlflowClient(url)
run = client.create_run(client.create_experiment(experiment)).info.run_id
client.log_batch(run, [Metric("warm-up", 0, 1, 0)])
points = [
    (f"train/metric_{tag}", random.random(), 1_700_000_000_000 + step, step)
    for step in range(steps)
    for tag in range(tags)
]
began = time.process_time()
for start in range(0, len(points), 1000):
    client.log_batch(run, [Metric(*point) for point in points[start : start + 1000]])
print(time.process_time() - began)
