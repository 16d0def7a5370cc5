"""The controller's state and status, with no API server and a clock that the test turns."""

import uuid

from msgspec.structs import replace

from runtelemetry.api.status import Summary
from runtelemetry.controller.state.cluster import Cluster
from runtelemetry.controller.state.resources import key_of
from runtelemetry.controller.status import announcements, report
from testkit.fakes import pods


class World:
    """Plays the API server and the publisher."""

    def __init__(self, manifest=None):
        self.now = 1_800_000_000.0
        self.manifest = manifest or pods.resource()
        self.manifest["metadata"] |= {"uid": "resource", "generation": 1}
        self.bodies, self.training_runs = {}, {}
        self.restart()

    def restart(self):
        self.cluster = Cluster(lambda: self.now)
        self.cluster.see_object(self.manifest)
        for body in self.bodies.values():
            self.cluster.see_pod(body)
        for key, summary in self.training_runs.items():
            if key in self.cluster.runs:
                self.cluster.runs[key].resume(summary)

    def wait(self, seconds):
        self.now += seconds
        self.cluster.tidy()

    def create(self, status=None, injected=True, policies=(), resources=None, **which):
        self.now += 1
        body = pods.job_pod(**which)
        body["spec"]["containers"][0]["resources"] = resources or {}
        body = pods.admitted(body, self.manifest, *policies) if injected else body
        uid = str(uuid.uuid4())
        body["metadata"] |= {"uid": uid, "creationTimestamp": pods.timestamp(self.now)}
        self.bodies[uid] = body
        self.update(uid, pods.running(self.now) if status is None else status)
        return uid

    def update(self, uid, status):
        self.bodies[uid]["status"] = status
        self.cluster.see_pod(self.bodies[uid])

    def check_in(self, uid, restarts=0, **fields):
        self.now += 1
        record = replace(
            pods.record(self.now, **fields), restarts=restarts, last_restart="it raised KeyError"
        )
        self.cluster.hear(self.cluster.pods[uid], record)

    def finish(self, uid, exit_code=0, **fields):
        self.now += 1
        self.update(uid, pods.ended(pods.record(self.now, final=True, **fields), exit_code, self.now))

    def delete(self, uid):
        del self.bodies[uid]
        self.cluster.lose_pod(uid)

    def status(self):
        tracked, moment = self.cluster.tracked[key_of(self.manifest)], self.cluster.moment()
        runs = report.runs_of(tracked, moment)
        if tracked.key.is_policy:
            status = report.policy_status(tracked, self.cluster.policies, [], runs, moment)
        else:
            status = report.resource_status(
                tracked, report.review(tracked, self.cluster.policies), runs, moment
            )
        news = announcements.of_change(tracked.reported, status)
        for key, run in self.cluster.runs.items():
            if summary := run.report(moment):
                news += announcements.of_run(self.training_runs.get(key), summary)
                self.training_runs[key] = Summary.model_validate(summary.as_json())
        self.cluster.urgent_runs.clear()
        self.announced = [each.reason for each in news]
        tracked.reported = status
        tracked.forget_unlisted_runs()
        self.manifest["status"] = status.as_json()
        return status

    def run(self):
        (run,) = self.status().runs
        return run

    def summary(self):
        self.status()
        (summary,) = self.training_runs.values()
        return summary
