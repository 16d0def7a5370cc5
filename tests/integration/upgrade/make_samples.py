"""Make the samples again, with the `runtelemetry` command of release 0.1.0."""

import argparse
import tempfile
from pathlib import Path

from dev.environment import safe_environment
from dev.minio import running_minio
from tests.integration.upgrade import sample
from tests.integration.upgrade.site import new_site
from tests.integration.upgrade.stories import STORIES


def main():
    parser = argparse.ArgumentParser(prog=f"python -m {__spec__.name}", description=__doc__)
    parser.add_argument("command", nargs="+", help="such as OLD_CHECKOUT/.venv/bin/runtelemetry")
    command = parser.parse_args().command
    with safe_environment(), running_minio() as minio:
        for name, story in STORIES.items():
            with tempfile.TemporaryDirectory() as folder, new_site(Path(folder), story, minio) as site:
                story.begin(site, command)
                sample.save(site, name)


if __name__ == "__main__":
    main()
