"""Buckets and credentials of the kinds that users bring, and a pod that sends event files to one."""

import json
from pathlib import Path

import boto3

from runtelemetry.contract.settings import Identity, Interval, Settings, Storage
from runtelemetry.stores import open_store
from testkit.pod import SinkPod

FOLDER = "research/llama/rank-0"
# Enough to grow objects, and not to remove versions.
NO_VERSION_DELETES = {"allow": ["s3:*"], "deny": ["s3:DeleteObjectVersion", "s3:GetBucketVersioning"]}


def versioned_bucket(minio):
    name = minio.new_bucket()
    minio.client.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    return name


def retained_bytes(minio, bucket, but=("/pad", "/record.json")):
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


def event_pod(url, endpoint, watched, state_dir, limits=None, **others):
    Path(watched).mkdir(parents=True, exist_ok=True)
    return SinkPod(pod_settings(url, endpoint, watched, state_dir, **others), "events", limits=limits)


def event_objects(url, endpoint="", folder=FOLDER):
    """The content of each of a folder's event objects, in the order of their names."""
    store = open_store(url, endpoint)
    return [store.get(each.key) for each in store.list(f"{folder}/events.out.tfevents.")]
