"""Run seeded schedules of faults against MinIO, a folder, and the fakes of GCS, Vertex and Cloud Logging."""

import argparse
import logging
import sys
import traceback
from collections import Counter

from dev.environment import safe_environment
from dev.minio import running_minio
from tests.campaign.schedule import play
from tests.campaign.servers import running_servers


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.campaign", description=__doc__)
    parser.add_argument("--schedules", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0, help="a seed also chooses the kind of bucket")
    arguments = parser.parse_args()
    logging.disable(logging.ERROR)  # The agent reports each fault that it is dealt.
    happened, failed = Counter(), []
    with safe_environment(), running_minio() as minio, running_servers(minio) as servers:
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.schedules):
            try:
                happened.update(play(servers, seed))
            except Exception:
                traceback.print_exc(limit=-2)
                failed.append(seed)
    for name, count in sorted(happened.items()):
        print(f"{count:7} {name}")
    print(f"{arguments.schedules} schedules, {len(failed)} failed", *failed)
    return bool(failed)


sys.exit(main())
