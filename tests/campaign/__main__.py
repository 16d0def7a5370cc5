"""Run seeded schedules of faults against MinIO, the GCS fake and a folder."""

import argparse
import sys
import traceback

from dev.environment import safe_environment
from dev.minio import running_minio
from tests.campaign.schedule import KINDS, running_campaign


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.campaign", description=__doc__)
    parser.add_argument("--schedules", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0, help="a seed also chooses the kind of bucket")
    arguments = parser.parse_args()
    failed = []
    with safe_environment(), running_minio() as minio, running_campaign(minio) as campaign:
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.schedules):
            try:
                campaign.run(KINDS[seed % len(KINDS)], seed)
            except Exception:
                traceback.print_exc()
                failed.append(seed)
    for name, count in sorted(campaign.happened.items()):
        print(f"{count:7} {name}")
    print(f"{arguments.schedules} schedules, {len(failed)} failed", *failed)
    return bool(failed)


sys.exit(main())
