import pytest

from runtelemetry.controller.state.cluster import Cluster
from testkit.fakes import pods

SELECTIVE = {"podSelector": {"matchLabels": {"app": "web"}}, "limits": {"console": {"linesPerSecond": 50}}}
FOR_TRAINING = {"limits": {"console": {"linesPerSecond": 5}}}


@pytest.mark.parametrize(("is_job", "lines"), [(True, 5), (False, 50)])
def test_a_pod_gets_live_limits_only_from_the_policies_that_cover_it(is_job, lines):
    policies = pods.policy("selective", SELECTIVE), pods.policy("training", FOR_TRAINING)
    cluster, body = Cluster(), pods.job_pod(label=None, labels={"app": "web"})
    if not is_job:
        body["metadata"] |= {"labels": {"app": "web"}, "ownerReferences": []}
    body = pods.admitted(body, *policies)
    for number, each in enumerate((*policies, body)):
        each["metadata"] |= {"uid": str(number), "generation": 1, "creationTimestamp": pods.timestamp()}
    for policy in policies:
        cluster.see_object(policy)
    assert cluster.limits_for(cluster.see_pod(body)).console_lines_per_second == lines
