from runtelemetry.api.policy import ClusterTelemetryPolicy
from runtelemetry.api.resource import RunTelemetry
from runtelemetry.injection.amounts import Constraints
from runtelemetry.injection.decision import View, decide
from runtelemetry.injection.inject import Surroundings, admit
from runtelemetry.injection.sidecar import Installation
from testkit.manifests import STORAGE, resource

SURROUNDINGS = Surroundings(Installation("ours:1", architectures=["amd64"]), Constraints())


def admitted(body, *objects, surroundings=SURROUNDINGS, owners=(), **spec):
    objects = objects or [resource(**{"storage": STORAGE} | spec)]
    view = View(
        [RunTelemetry.parse(each) for each in objects if each["kind"] == "RunTelemetry"],
        [ClusterTelemetryPolicy.parse(each) for each in objects if each["kind"] != "RunTelemetry"],
        owners=owners,
    )
    body = body | {"metadata": body["metadata"] | {"namespace": "ns"}}
    return admit(body, decide(body, view), surroundings)


def reasons(outcome):
    return [notice.reason for notice in outcome.notices]
