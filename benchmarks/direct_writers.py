"""The peers that send events from inside the trainer: NAME FLUSHES_FILE SECONDS_APART BUCKET."""

import pickle
import sys
import time
from pathlib import Path

import boto3


def tensorboardx(bucket):
    from tensorboardX.record_writer import RecordWriter

    writer = RecordWriter(f"s3://{bucket}/run/events.out.tfevents.1700000000.bench")

    def flush(number, records):
        for record in records:
            writer.write(record[12:-4])
        writer.flush()

    return flush


def file_per_flush(bucket):
    client = boto3.client("s3")

    def flush(number, records):
        key = f"run/events.out.tfevents.1700000000.bench.{number:06}"
        client.put_object(Bucket=bucket, Key=key, Body=b"".join(records))

    return flush


def main(name, flushes_file, seconds_apart, bucket):
    flush, began = {"tensorboardx": tensorboardx, "file_per_flush": file_per_flush}[name](bucket), time.time()
    for number, records in enumerate(pickle.loads(Path(flushes_file).read_bytes())):
        time.sleep(max(0, began + number * float(seconds_apart) - time.time()))
        flush(number, records)


if __name__ == "__main__":
    main(*sys.argv[1:])
