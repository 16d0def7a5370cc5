"""MaxText's own uploaders. We never set its M_* variables: one that the command line repeats is fatal."""

import re

from runtelemetry.contract.admission import Notice
from runtelemetry.contract.settings import Settings
from runtelemetry.injection import pods
from runtelemetry.injection.pods import Json

_XPK_UPLOAD_SWITCH = "UPLOAD_DATA_TO_TENSORBOARD"


def coexist(trainer: Json, settings: Settings) -> list[Notice]:
    """Prevent a double upload where that is safe, and report what is not ours to change."""
    notices = []
    if settings.vertex and (switch := pods.named(trainer.get("env"), _XPK_UPLOAD_SWITCH)):
        switch.clear()
        switch["name"] = _XPK_UPLOAD_SWITCH  # any text at all, even "false", starts the uploader
        message = f"{_XPK_UPLOAD_SWITCH} is blanked, so that MaxText does not upload to Vertex as well"
        remedy = "" if settings.vertex.source else "; if it writes to a bucket, set vertex.source"
        notices.append(Notice("DoubleUploadPrevented", message + remedy))
    if settings.vertex and _turns_on(trainer, "use_vertex_tensorboard"):
        notices.append(
            Notice("DoubleUpload", "MaxText uploads to Vertex as well; remove use_vertex_tensorboard")
        )
    if _turns_on(trainer, "enable_checkpoint_cloud_logger"):
        message = (
            "enable_checkpoint_cloud_logger writes to Cloud Logging from the trainer, where no limit applies"
            " and a quota error stops training; remove it and set cloudLogging.project"
        )
        notices.append(Notice("DirectCloudLogging", message))
    return notices


def _turns_on(trainer: Json, key: str) -> bool:
    assignments = [f"{name}={value}" for name, value in pods.literal_variables(trainer).items()]
    words = " ".join([*(trainer.get("command") or ()), *(trainer.get("args") or ()), *assignments])
    return re.search(rf"{key}=[\"']?(y|yes|t|true|1)\b", words, re.IGNORECASE) is not None
