"""Prints what ml-goodput-measurement's own queries find in the fake Cloud Logging."""

import json
import sys

from google.cloud.logging import Resource
from ml_goodput_measurement.src import checkpoint_badput_calculator as badput
from ml_goodput_measurement.src.goodput import _CLOUD_LOGGING_DEFAULT_RETENTION, _CloudLogger

from testkit.fakes.cloud_logging import sdk_client

endpoint, project, job = sys.argv[1:]
log_name = f"goodput_{job}"
# Given a resource, the client asks no metadata server. Both constructors would, so they are passed over.
log = sdk_client(endpoint, project).logger(log_name, resource=Resource("global", {}))

reader = _CloudLogger.__new__(_CloudLogger)
vars(reader).update(job_name=job, project_id=project, log_name=log_name, logger=log, job_start_time=None)
reader.retention_period = _CLOUD_LOGGING_DEFAULT_RETENTION
entries, _ = reader.read_cloud_logging_entries()

calculator = badput.CheckpointBadputCalculator(badput.CheckpointLoggerOptions(job, use_goodput_logger=True))
calculator._use_goodput_logger, calculator._logger = False, log
saves = calculator.calculate_save_operation_checkpoint_manager_blocking_time()

found = {"goodput": entries, "badput": calculator.entries}
print(json.dumps(found | {"blockingSeconds": saves.total_checkpoint_manager_blocking_time}))
