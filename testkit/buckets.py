"""Buckets and credentials of the kinds that users bring, and a pod's event sink to drive by hand."""

import json
from pathlib import Path

import boto3

from runtelemetry.agent.sinks.events import create
from runtelemetry.contract.settings import Identity, Interval, Settings, Storage
from runtelemetry.stores import open_store
from testkit.fakes.agent import Surroundings

FOLDER = "research/llama/rank-0"
# Enough to grow objects, and not to remove versions.
NO_VERSION_DELETES = {"allow": ["s3:*"], "deny": ["s3:DeleteObjectVersion", "s3:GetBucketVersioning"]}


def versioned_bucket(minio):
    name = minio.new_bucket()
    minio.client.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    return name


def retained_bytes(minio, bucket, but="/pad"):
    """What the bucket is billed for: every version of every object."""
    pages = minio.client.get_paginator("list_object_versions").paginate(Bucket=bucket)
    versions = [each for page in pages for each in page.get("Versions", ())]
    return sum(each["Size"] for each in versions if not each["Key"].endswith(but))


def limited_credentials(minio, allow, deny=(), resource="*"):
    """The variables of a MinIO identity that holds only these actions."""
    statements = [
        {"Effect": effect, "Action": list(actions), "Resource": [f"arn:aws:s3:::{resource}"]}
        for effect, actions in (("Allow", allow), ("Deny", deny))
        if actions
    ]
    return credentials_for_policy(minio, {"Version": "2012-10-17", "Statement": statements})


def credentials_for_policy(minio, policy):
    session = boto3.Session(minio.access_key, minio.secret_key, region_name="us-east-1")
    issued = session.client("sts", endpoint_url=minio.endpoint).assume_role(
        RoleArn="arn:minio:iam:::role/unused",
        RoleSessionName="limited",
        Policy=json.dumps(policy),
    )["Credentials"]
    return {
        "AWS_ACCESS_KEY_ID": issued["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": issued["SecretAccessKey"],
        "AWS_SESSION_TOKEN": issued["SessionToken"],
    }


def pod_settings(url, endpoint, watched, state_dir, pod="llama-0", steps=0, **others):
    storage = Storage(url, "{namespace}/{run_name}/rank-{rank}", endpoint, Interval(steps=steps))
    identity = Identity("research", "llama", pod=pod)
    return Settings(identity, (str(watched),), storage=storage, state_dir=str(state_dir), **others)


class Pod(Surroundings):
    """A second one with the same state folder is a restarted agent; with another, a replacement pod."""

    def __init__(self, url, endpoint, watched, state_dir, **others):
        Path(watched).mkdir(parents=True, exist_ok=True)
        super().__init__(pod_settings(url, endpoint, watched, state_dir, **others), "events")
        self.sink = create(self.context)

    def flush(self):
        self.rescan()
        while self.sink.flush() is not None:
            pass

    def finish(self):
        self.drain()
        self.flush()
        return self.record()


def event_objects(url, endpoint="", folder=FOLDER):
    """The content of each of a folder's event objects, in the order of their names."""
    store = open_store(url, endpoint)
    return [store.get(each.key) for each in store.list(f"{folder}/events.out.tfevents.")]
