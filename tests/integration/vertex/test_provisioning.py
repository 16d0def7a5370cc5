import asyncio
import subprocess
import sys
import time

import msgspec
import pytest
from grpc import StatusCode

from runtelemetry.contract.settings import Identity, Settings, Vertex
from runtelemetry.controller.vertex.provisioning import InstanceRequest, Provisioning
from runtelemetry.vertex import provisioning
from runtelemetry.vertex.provisioning import OWNER_LABEL, Instances, Owner, Progress
from testkit import wait_for
from testkit.event_logs import append, scalars
from testkit.fakes.vertex import PROJECT, REGION

REQUEST = InstanceRequest("research", "llama", PROJECT, REGION, delete=True)
OWNER = Owner("cluster", "research", "llama")
DISABLED = "Vertex AI API has not been used in project 42 before or it is disabled."


class Resource:
    """Stands in for a resource's status and for the loop that reconciles it."""

    def __init__(self, request=REQUEST, controller=None):
        self.request, self.progress = request, Progress()
        self.controller = controller or new_controller()

    async def save(self, progress):
        self.progress = progress

    def step(self, method="reconcile"):
        outcome = asyncio.run(getattr(self.controller, method)(self.request, self.progress, self.save))
        self.progress = outcome.progress
        return outcome

    def settle(self, method="reconcile"):
        while (outcome := self.step(method)).reason in ("Creating", "Deleting"):
            pass
        return outcome


def new_controller(cluster_id="cluster", max_instances=2):
    return Provisioning(cluster_id=cluster_id, allowed_projects=[PROJECT], max_instances=max_instances)


def pod_settings(resource):
    return Settings(Identity("research", "run"), (), vertex=Vertex(PROJECT, REGION, "e"), resource=resource)


def test_an_instance_is_created_once_and_found_again_by_its_labels(fake):
    fake.add_instance(display_name=OWNER.display_name)
    resource = Resource()
    assert resource.controller.tensorboard_for(pod_settings("llama")) == ""
    name = resource.settle().progress.tensorboard
    assert resource.controller.tensorboard_for(pod_settings("llama")) == name
    assert fake.tensorboard.find(name).labels[OWNER_LABEL] == OWNER.key

    assert Resource().settle().progress.tensorboard == name
    assert Resource(controller=new_controller("other")).settle().progress.tensorboard != name
    assert len(fake.instances()) == 3


def test_one_listing_serves_every_resource_and_spans_pages(fake):
    for _ in range(120):
        fake.add_instance()
    controller = new_controller()
    resources = [
        Resource(InstanceRequest(f"team-{n}", "llama", PROJECT, REGION), controller) for n in range(3)
    ]
    assert all(each.settle().ready for each in resources)
    fake.calls.clear()
    assert all(each.step().ready for each in resources)
    assert sum(fake.calls.values()) <= 2


def test_delete_removes_only_what_the_labels_show_to_be_ours(fake):
    theirs = fake.add_instance()
    resource = Resource()
    resource.settle()
    resource.progress = Progress(f"projects/{PROJECT}/locations/{REGION}/tensorboards/{theirs}")
    assert resource.settle("release").ready
    assert [each.name.split("/")[-1] for each in fake.instances()] == [theirs]


def test_deleting_during_creation_leaves_nothing(fake):
    fake.tensorboard.hold_creations = True
    resource = Resource()
    resource.step()
    assert not resource.step("release").ready
    fake.tensorboard.hold_creations = False
    assert resource.settle("release").ready
    assert not fake.instances()


def test_retained_and_named_instances_are_never_deleted(fake):
    retained = Resource(InstanceRequest("research", "llama", PROJECT, REGION))
    number = retained.settle().progress.tensorboard.split("/")[-1]
    named = Resource(InstanceRequest("research", "llama", PROJECT, REGION, number, delete=True))
    assert named.step().reason == "Existing"
    for resource in (retained, named):
        assert not resource.request.needs_finalizer
        assert resource.step("release").ready
    assert len(fake.instances()) == 1
    assert (
        Resource(InstanceRequest("research", "x", PROJECT, REGION, "123")).step().reason == "InstanceNotFound"
    )


def test_an_instance_deleted_behind_our_back_is_replaced(fake, monkeypatch):
    resource = Resource()
    first = resource.settle().progress.tensorboard
    fake.delete(first)
    monkeypatch.setattr(provisioning, "LISTING_SECONDS", -1)
    assert resource.step().reason == "InstanceDeleted"
    assert resource.settle().progress.tensorboard not in ("", first)


def test_the_cap_counts_instances_still_being_created(fake):
    fake.tensorboard.hold_creations = True
    controller = new_controller(max_instances=2)
    requests = [InstanceRequest("research", name, PROJECT, REGION) for name in "abc"] + [
        InstanceRequest("other", "a", PROJECT, REGION)
    ]
    reasons = [Resource(request, controller).step().reason for request in requests]
    assert reasons == ["Creating", "Creating", "TooManyInstances", "Creating"]


@pytest.mark.parametrize(
    ("project", "region", "reason"),
    [("other", REGION, "ProjectNotAllowed"), (PROJECT, "example.test/us-central1", "InvalidRegion")],
)
def test_nothing_is_called_outside_the_allowed_places(fake, project, region, reason):
    resource = Resource(InstanceRequest("research", "llama", project, region, delete=True))
    assert resource.step().reason == reason
    assert resource.step("release").ready
    assert not fake.calls


@pytest.mark.parametrize("method", ["ListTensorboards", "CreateTensorboard"])
@pytest.mark.parametrize(
    ("refusal", "reason", "remedy"),
    [
        (StatusCode.PERMISSION_DENIED, "PermissionDenied", "roles/aiplatform.user"),
        ((StatusCode.PERMISSION_DENIED, DISABLED), "ApiDisabled", "gcloud services enable"),
        (StatusCode.RESOURCE_EXHAUSTED, "QuotaExhausted", "quota"),
    ],
)
def test_a_refusal_says_what_to_do_and_blocks_no_deletion(fake, method, refusal, reason, remedy):
    fake.refuse[method] = refusal
    resource = Resource()
    outcome = resource.step()
    assert (outcome.ready, outcome.reason) == (False, reason)
    assert remedy in outcome.message
    assert resource.step("release").ready
    fake.refuse.clear()
    assert resource.settle().ready


def test_a_failed_operation_is_reported_and_tried_again(fake):
    fake.tensorboard.creation_error = StatusCode.RESOURCE_EXHAUSTED
    resource = Resource()
    assert resource.settle().reason == "QuotaExhausted"
    fake.tensorboard.creation_error = None
    assert resource.settle().ready


def test_a_request_that_went_unanswered_is_repeated_only_after_a_wait(fake):
    now = time.time()
    instances = Instances(PROJECT, REGION, clock=lambda: now)
    fake.refuse["CreateTensorboard"] = StatusCode.UNAVAILABLE
    progress = instances.ensure(OWNER, Progress(), lambda _: None).progress
    fake.refuse.clear()
    assert instances.ensure(OWNER, progress, lambda _: None).progress == progress
    now += provisioning.SETTLE_SECONDS + 1
    assert instances.ensure(OWNER, progress, lambda _: None).progress.operation


def test_of_duplicates_the_oldest_is_used_and_only_empty_ones_are_deleted(fake, logs, start_pod):
    oldest, used, _ = (fake.add_instance(labels={OWNER_LABEL: OWNER.key}) for _ in range(3))
    append(logs, scalars([0]))
    start_pod(tensorboard=used).finish()
    assert Resource().settle().progress.tensorboard.endswith(oldest)
    assert {each.name.split("/")[-1] for each in fake.instances()} == {oldest, used}


def test_pods_under_a_policy_alone_share_one_instance(fake):
    async def check_in_until_told(controller):
        while not (name := controller.tensorboard_for(pod_settings(""))):
            await asyncio.sleep(0.01)
        assert controller.outcome_for("research").ready
        return name

    names = {asyncio.run(check_in_until_told(new_controller())) for _restart in range(2)}
    assert len(names) == len(fake.instances()) == 1


# It kills itself just before or just after its Nth save, or is killed by the fake in the middle of a call.
VICTIM = f"""
import itertools, os, pathlib, signal, sys, msgspec
from runtelemetry.vertex.provisioning import Instances, Owner, Progress

status, fatal_point, points = pathlib.Path(sys.argv[1]), int(sys.argv[2]), itertools.count()

def save(progress):
    for act in (lambda: None, lambda: status.write_bytes(msgspec.json.encode(progress))):
        act()
        if next(points) == fatal_point:
            os.kill(os.getpid(), signal.SIGKILL)

instances = Instances({PROJECT!r}, {REGION!r})
while True:
    progress = msgspec.json.decode(status.read_bytes(), type=Progress)
    save(instances.ensure({OWNER!r}, progress, save).progress)
"""


@pytest.mark.parametrize("listed_early", [False, True])
@pytest.mark.parametrize("first_kill", ["ListTensorboards", "CreateTensorboard", 0, 1, 2, 3])
def test_a_kill_at_any_point_leaves_one_instance(fake, tmp_path, first_kill, listed_early):
    kill_during_creation(fake, tmp_path, [first_kill, 3], listed_early)


def test_twenty_kills_leave_one_instance(fake, tmp_path):
    kill_during_creation(fake, tmp_path, ["ListTensorboards", 0, "CreateTensorboard", *[0, 1, 2, 3] * 4, 5])


def kill_during_creation(fake, tmp_path, kills, listed_early=False):
    fake.tensorboard.unknowns.lists_unfinished_instances = listed_early
    fake.tensorboard.hold_creations = True
    status = tmp_path / "status"
    status.write_text("{}")
    for kill in kills:
        point = kill if isinstance(kill, int) else -1
        with subprocess.Popen([sys.executable, "-c", VICTIM, status, str(point)]) as victim:
            fake.after_call = lambda method, kill=kill: method == kill and (victim.kill(), victim.wait())
            assert victim.wait() == -9

    fake.tensorboard.hold_creations = False
    progress = msgspec.json.decode(status.read_bytes(), type=Progress)
    later = Instances(PROJECT, REGION, clock=lambda: time.time() + provisioning.SETTLE_SECONDS)
    wait_for(lambda: later.ensure(OWNER, progress, lambda _: None).ready, "the instance")
    assert len(fake.instances()) == fake.calls["CreateTensorboard"] == 1
