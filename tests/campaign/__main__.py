"""Run seeded schedules of faults against a real S3 server, a folder, and the fakes of Google's services."""

import argparse
import logging
import sys
import traceback
from collections import Counter

from dev.ceph import running_ceph
from dev.environment import safe_environment
from dev.minio import running_minio
from dev.seaweedfs import running_seaweedfs
from testkit.fakes.s3 import QUIRKS
from tests.campaign.schedule import play
from tests.campaign.servers import running_servers

STORES = {"minio": running_minio, "ceph": running_ceph, "seaweedfs": running_seaweedfs}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.campaign", description=__doc__)
    parser.add_argument("--schedules", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0, help="a seed also chooses the kind of bucket")
    parser.add_argument("--store", choices=STORES, default="minio", help="minio includes a folder and GCS")
    parser.add_argument("--quirks", action="store_true", help="refuse or ignore each feature of S3 in turn")
    arguments = parser.parse_args()
    logging.disable(logging.ERROR)  # The agent reports each fault that it is dealt.
    happened, failed = Counter(), []
    quirks = QUIRKS if arguments.quirks else {}
    with safe_environment(), STORES[arguments.store]() as s3, running_servers(s3, quirks) as servers:
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.schedules):
            try:
                happened.update(play(servers, seed))
            except Exception:
                traceback.print_exc(limit=-2)
                failed.append(seed)
            print(f"Seed {seed} is done, and {len(failed)} have failed", end="\r", file=sys.stderr)
    for name, count in sorted(happened.items()):
        print(f"{count:7} {name}")
    print(f"{arguments.schedules} schedules, {len(failed)} failed", *failed)
    return bool(failed)


sys.exit(main())
