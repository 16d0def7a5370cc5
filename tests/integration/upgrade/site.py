"""Everything around one run: its watched folder, its state, a bucket, and the two Google fakes."""

import json
import os
import subprocess
from contextlib import ExitStack, contextmanager

from runtelemetry.contract import names
from runtelemetry.stores import open_store
from testkit.buckets import limited_credentials
from testkit.fakes.cloud_logging import FakeCloudLogging, payload_of
from testkit.fakes.gcs import running_gcs
from testkit.fakes.vertex import PROJECT, FakeVertex
from testkit.manifests import resource
from tests.integration.upgrade.released import RUN


class Site:
    def __init__(self, root, story, minio, stack):
        self.root, self.watched, self.state = root, root / "watched", root / "state"
        self.watched.mkdir()
        self.vertex = stack.enter_context(FakeVertex())
        self.logging = stack.enter_context(FakeCloudLogging())
        # The fakes keep one of each, so all that they accept is listed here, repeats included.
        self.points, self.entries = [], []
        self.vertex.tensorboard.also_invalid = self._list_point
        self.logging.also_invalid = lambda entry: self.entries.append(int(payload_of(entry)["step"]))
        self.variables = {
            "XDG_STATE_HOME": str(self.state),
            names.VERTEX_ENDPOINT_VARIABLE: self.vertex.endpoint,
            names.LOGGING_ENDPOINT_VARIABLE: self.logging.endpoint,
            **story.variables,
        }
        storage = self._new_bucket(story.bucket, minio, stack)
        self.url = storage["url"]
        self.store = open_store(self.url, storage.get("endpoint", ""))
        self.spec = {
            "storage": storage,
            "vertex": {"project": PROJECT, "tensorboard": self.vertex.add_instance()},
            "cloudLogging": {"project": PROJECT},
            "flushInterval": "1s",
            **story.spec,
        }
        (root / "rt.json").write_text(json.dumps(resource(**self.spec)))

    def files(self):
        return files_below(self.watched)

    def objects(self, prefix=""):
        return {each.key: self.store.get(each.key) for each in self.store.list(prefix)}

    def start(self, command, verb, *arguments, **variables):
        words = [*command, verb, "-f", self.root / "rt.json", "--name", RUN, *arguments]
        environment = os.environ | self.variables | variables
        return subprocess.Popen(
            words, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    def sync(self, command, **variables):
        return _finished(self.start(command, "sync", self.watched, **variables))

    def run(self, command, printed):
        """`runtelemetry run`, around a trainer that only prints."""
        return _finished(self.start(command, "run", "--dir", self.watched, "--", "printf", printed))

    def _new_bucket(self, kind, minio, stack):
        if kind == "folder":
            return {"url": f"file://{self.root}/bucket"}
        if kind == "gcs":
            gcs = stack.enter_context(running_gcs(seconds_between_writes=0))
            return {"url": f"gs://{gcs.new_bucket()}/runs", "endpoint": gcs.endpoint}
        if kind == "s3-write-only":
            self.variables |= limited_credentials(minio, allow=["s3:PutObject"])
        return {"url": f"s3://{minio.new_bucket()}/runs", "endpoint": minio.endpoint}

    def _list_point(self, series, point):
        self.points.append((series.display_name, point.step))


def files_below(folder):
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}


def _finished(process):
    output = process.communicate()[0]
    return subprocess.CompletedProcess(process.args, process.returncode, output)


@contextmanager
def new_site(root, story, minio):
    with ExitStack() as stack:
        yield Site(root.resolve(), story, minio, stack)
