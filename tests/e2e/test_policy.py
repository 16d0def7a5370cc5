"""One manifest from the platform team, and nothing asked of a job's owner."""

import re
from contextlib import ExitStack
from itertools import pairwise

from dev.node.team import SECRET, Team
from runtelemetry.contract import names
from testkit import wait_for
from tests.e2e.support import archived_lines, cli, named, sink

CHATTY = """
import itertools
log(range(100))
print("paused at end", flush=True)
for step in itertools.takewhile(lambda _: not Path("/dev/shm/end").exists(), itertools.count()):
    print(f"completed step: {step}, seconds: 0.1, loss: 1.0", flush=True)
    time.sleep(0.005)
"""


def policy(name, minio, bucket, min_log_interval):
    storage = {"url": f"s3://{bucket}", "endpoint": minio.endpoint, "credentialsSecret": SECRET}
    return {
        "apiVersion": names.API_VERSION,
        "kind": "ClusterTelemetryPolicy",
        "metadata": {"name": name},
        "spec": {
            "mode": "Enforce",
            "namespaceSelector": {"matchLabels": {"platform": name}},
            "defaults": {"storage": storage, "console": {"metrics": False}},  # Only `log` makes points.
            "limits": {"console": {"minLogInterval": min_log_interval}},
            "allow": {"storageUrls": [f"s3://{bucket}/{{namespace}}"]},
        },
    }


def steps_in(text):
    return [int(step) for step in re.findall(r"^completed step: (\d+),", text, re.MULTILINE)]


def test_a_policy_alone_covers_a_new_namespace_and_tightening_it_slows_a_running_pod(node, release):
    cluster, minio = node.cluster, node.minio
    name = bucket = minio.new_bucket()
    with ExitStack() as afterwards:
        cluster.apply(policy(name, minio, bucket, 10))
        afterwards.callback(cluster.kubectl, "delete", "ctp", name)
        team = Team(release, minio, cluster.new_namespace({"platform": name}), bucket)
        afterwards.callback(team.leave)
        team.apply(team.job("unlabelled", CHATTY, resource=None))
        pod = team.paused("unlabelled", "end")

        def gaps():
            return [later - step for step, later in pairwise(steps_in(team.logs(pod)))]

        def run():
            return named(cluster.get("ctp", name).get("status", {}).get("runs", ()), "unlabelled")

        wait_for(lambda: len(gaps()) > 5, "a few lines")
        assert set(gaps()) == {10}
        cluster.apply(policy(name, minio, bucket, 200))
        wait_for(lambda: run().get("state") == "Running", "the run to be in the policy's status")
        assert (run()["namespace"], run()["console"]) == (team.namespace, "Relay")
        wait_for(lambda: gaps()[-2:] == [200, 200], "the console to slow down")

        team.resume("unlabelled", "end")
        assert team.outcome("unlabelled") == "Complete"
        assert team.pods("unlabelled")[0]["status"]["containerStatuses"][0]["restartCount"] == 0
        wait_for(lambda: run()["state"] == "Complete", "the run's end to be in the policy's status")
        assert sink(run(), "events")["lastStep"] >= 99  # The console's curves go further.
        assert f"s3://{bucket}/{team.namespace}/unlabelled" in cli(team, "status", "unlabelled")
        assert {key.partition("/")[0] for key in minio.sizes(bucket)} == {team.namespace}
        last_step = steps_in(team.logs(pod))[-1]
        assert steps_in("\n".join(archived_lines(team, f"{team.folder('unlabelled')}/rank-0"))) == list(
            range(last_step + 1)
        )
