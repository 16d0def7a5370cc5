"""Google's uploader, unchanged but for where it connects. It runs in an environment of its own.

python vertex_uploader.py HOST:PORT INSTANCE EXPERIMENT FOLDER
"""

import sys
import time

import grpc
from google.api_core import grpc_helpers
from google.auth.credentials import AnonymousCredentials


def main(address, instance, experiment, folder):
    grpc_helpers.create_channel = lambda *_, **__: grpc.insecure_channel(address)
    from google.cloud import aiplatform
    from google.cloud.aiplatform.tensorboard import uploader_tracker
    from google.cloud.aiplatform.utils import resource_manager_utils

    _, project, _, region, _, number = instance.split("/")
    resource_manager_utils.get_project_id = lambda *_, **__: project
    aiplatform.init(project=project, location=region, credentials=AnonymousCredentials())
    uploader = uploader_tracker._tensorboard_tracker._create_uploader(
        number, experiment, folder, one_shot=False, project=project, location=region, verbosity=0
    )
    started = time.process_time()
    # One pass of its continuous mode. Its one-shot mode reads everything twice.
    uploader._upload_once()
    print(time.process_time() - started)


if __name__ == "__main__":
    main(*sys.argv[1:])
