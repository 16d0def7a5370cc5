"""Needs no framework, but starts the real controller 21 times."""

import threading

from dev.control_plane import running_api_server
from runtelemetry.contract import names
from testkit.controller import Controller, condition
from testkit.fakes import pods
from testkit.fakes.vertex import PROJECT, REGION, FakeVertex


def test_killing_the_controller_twenty_times_during_creation_leaves_one_instance(tmp_path):
    with running_api_server() as cluster, FakeVertex() as fake:
        controller = Controller(cluster, tmp_path)
        variables = {names.VERTEX_ENDPOINT_VARIABLE: fake.endpoint, "RUNTELEMETRY_ALLOWED_PROJECTS": PROJECT}
        resource = pods.resource(
            cluster.new_namespace(), spec={"vertex": {"project": PROJECT, "region": REGION}}
        )
        cluster.apply(resource)
        fake.tensorboard.hold_creations = True

        # The second kill is the worst: Google has taken the request, and the controller never hears of it.
        for fatal_call in ["ListTensorboards", "CreateTensorboard", *["ListTensorboards"] * 18]:
            kill_in(fatal_call, fake, controller.running(**variables))
        assert not fake.instances()

        fake.after_call = lambda method: None
        fake.tensorboard.hold_creations = False
        with controller.running(**variables):
            controller.status_when(resource, lambda status: condition(status, "VertexReady")[0] == "True")
        assert len(fake.instances()) == fake.calls["CreateTensorboard"] == 1


def kill_in(fatal_call, fake, running_controller):
    called, killed = threading.Event(), threading.Event()

    def hold_the_reply(method):
        if method == fatal_call:
            called.set()
            killed.wait()

    fake.after_call = hold_the_reply
    try:
        with running_controller:
            assert called.wait(120)
    finally:
        killed.set()
