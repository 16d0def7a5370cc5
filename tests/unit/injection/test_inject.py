import json

import pytest

from runtelemetry.contract import names
from runtelemetry.injection import pods
from runtelemetry.relay.launch import unwrap
from testkit.manifests import STORAGE, container, pod, policy, resource
from tests.unit.injection.support import admitted, reasons

CONSOLE_LIMIT = {"limits": {"console": {"linesPerSecond": 10}}}
GPU = {"resources": {"limits": {"nvidia.com/gpu": "1"}}}


def trainer_of(outcome):
    return outcome.pod["spec"]["containers"][0]


def agent_mount(outcome, volume):
    return pods.named(pods.agent_of(outcome.pod)["volumeMounts"], volume)


def with_volume(mount, source=None, **trainer):
    volume = {"name": "data"} | (source or {"persistentVolumeClaim": {"claimName": "data"}})
    return pod(trainer={"volumeMounts": [{"name": "data"} | mount], **trainer}, volumes=[volume])


def test_the_agent_is_the_last_native_sidecar_with_no_probe_or_port():
    mesh = container("istio-proxy", restartPolicy="Always")
    outcome = admitted(pod(initContainers=[mesh], hostNetwork=True))
    first, agent = outcome.pod["spec"]["initContainers"]
    assert (first, agent["restartPolicy"]) == (mesh, "Always")
    assert not [key for key in agent if key.endswith("Probe") or key == "ports"]
    assert "ephemeral-storage" not in json.dumps(agent)


def test_a_pod_that_nothing_covers_is_untouched():
    outcome = admitted(pod(labels={}))
    assert (outcome.pod["spec"], outcome.pod["metadata"]["labels"], outcome.notices) == (
        pod()["spec"],
        {},
        (),
    )


@pytest.mark.parametrize("labels", [{names.NAME_LABEL: "rt"}, {"team": "x"}])
def test_a_second_pass_changes_nothing(labels):
    spec = {"storage": STORAGE, "console": {}, "selector": {"matchLabels": {"team": "x"}}}
    objects = resource("rt", **spec), resource("other", **spec)
    first = admitted(pod(labels=labels, trainer={"envFrom": [{"secretRef": {"name": "s"}}]}), *objects)
    assert admitted(first.pod, *objects) == first


def test_two_selecting_resources_give_a_warning_and_the_first_by_name():
    spec = {"storage": STORAGE, "selector": {}}
    outcome = admitted(pod(labels={}), resource("b", **spec), resource("a", **spec))
    assert (outcome.settings.resource, reasons(outcome)) == ("a", ["SeveralResources"])


def test_a_missing_resource_is_recorded_on_the_pod():
    outcome = admitted(pod(), resource("other"))
    assert outcome.settings is None
    assert [notice.reason for notice in pods.admission_of(outcome.pod).notices] == ["ResourceMissing"]


def test_a_users_variable_is_never_overridden():
    own = {"name": "TENSORBOARD_LOGGING_DIR", "value": "/mine"}
    variables = pods.literal_variables(trainer_of(admitted(pod(trainer={"env": [own]}))))
    assert variables == names.trainer_variables("/telemetry") | {own["name"]: "/mine"}


def test_the_covering_volume_is_reused_read_only_with_its_sub_path():
    env = [{"name": "A", "value": "a"}, {"name": "SECRET", "value": "s"}, {"name": "RUN", "value": "$(A)-1"}]
    outcome = admitted(
        with_volume({"mountPath": "/out", "subPathExpr": "$(RUN)"}, env=env), paths=["/out/tb"]
    )
    assert agent_mount(outcome, "data") == {
        "name": "data",
        "mountPath": "/out",
        "subPathExpr": "$(RUNTELEMETRY_TRAINER_RUN)",
        "readOnly": True,
    }
    assert len(trainer_of(outcome)["volumeMounts"]) == 1
    assert outcome.settings.shared_paths == ("/out/tb",)
    assert pods.agent_of(outcome.pod)["env"][:3] == [
        {"name": "RUNTELEMETRY_TRAINER_A", "value": "a"},
        {"name": "RUNTELEMETRY_TRAINER_RUN", "value": "$(RUNTELEMETRY_TRAINER_A)-1"},
        {"name": "HOME", "value": names.STATE_DIR},
    ]


def test_a_mount_that_would_hide_the_agents_own_files_is_put_elsewhere():
    outcome = admitted(with_volume({"mountPath": "/opt"}), paths=["/opt/tb"])
    assert outcome.settings.paths == (agent_mount(outcome, "data")["mountPath"] + "/tb",) != ("/opt/tb",)


@pytest.mark.parametrize(
    "body",
    [
        with_volume({"mountPath": "/out"}, {"secret": {"secretName": "keys"}}),
        with_volume({"mountPath": "/out", "subPathExpr": "$(FROM_ELSEWHERE)"}),
        pod(trainer={"workingDir": "/out/src"}),
        pod(trainer={"command": ["python", "/out/train.py"]}),
    ],
)
def test_a_path_that_would_leak_or_break_the_pod_is_not_watched(body):
    outcome = admitted(body, paths=["/out"])
    assert (outcome.settings.paths, reasons(outcome)) == ((), ["PathNotWatched"])
    assert trainer_of(outcome) == body["spec"]["containers"][0]


def test_a_folder_destination_needs_a_volume():
    folder = {"url": "file:///out/archive"}
    assert "readOnly" not in agent_mount(admitted(with_volume({"mountPath": "/out"}), storage=folder), "data")
    unmounted = admitted(pod(), storage=folder)
    assert reasons(unmounted) == ["StorageNotMounted"]
    assert (unmounted.settings.storage.url, unmounted.settings.paths) == (folder["url"], ("/telemetry",))


@pytest.mark.parametrize(
    ("declared", "asked", "user"),
    [
        ({}, None, 0),
        ({"runAsUser": 1000}, None, 1000),
        ({"runAsNonRoot": True}, None, 65532),
        ({"runAsNonRoot": True}, 1234, 1234),
        ({"runAsNonRoot": True}, 0, 65532),
    ],
)
def test_the_agents_user(declared, asked, user):
    outcome = admitted(pod(securityContext=declared), agent={"runAsUser": asked})
    context = pods.agent_of(outcome.pod)["securityContext"]
    assert (context["runAsUser"], context["capabilities"] == {"drop": ["ALL"]}) == (user, user != 0)


def test_the_agent_borrows_the_trainers_cloud_identity():
    env = [
        {"name": "AWS_ROLE_ARN", "value": "arn"},
        {"name": "AWS_WEB_IDENTITY_TOKEN_FILE", "value": "/var/run/eks/token"},
    ]
    outcome = admitted(with_volume({"mountPath": "/var/run/eks"}, {"projected": {}}, env=env))
    variables = pods.literal_variables(pods.agent_of(outcome.pod))
    assert variables["AWS_ROLE_ARN"] == "arn"
    assert variables["AWS_WEB_IDENTITY_TOKEN_FILE"] == agent_mount(outcome, "data")["mountPath"] + "/token"


def test_under_an_allow_list_a_secret_can_supply_credentials_only():
    tenant = resource(storage=STORAGE | {"credentialsSecret": "keys"})
    assert pods.agent_of(admitted(pod(), tenant).pod)["envFrom"] == [
        {"secretRef": {"name": "keys", "optional": True}}
    ]
    agent = pods.agent_of(admitted(pod(), tenant, policy(allow={"storageUrls": ["s3://bucket"]})).pod)
    assert "envFrom" not in agent
    assert pods.named(agent["env"], "AWS_ACCESS_KEY_ID")["valueFrom"]["secretKeyRef"]["name"] == "keys"


def test_a_users_text_cannot_expand_the_agents_secrets():
    name = "$(AWS_SECRET_ACCESS_KEY)"
    outcome = admitted(pod(annotations={names.RUN_NAME_ANNOTATION: name}))
    assert "$" not in json.dumps(pods.agent_of(outcome.pod))
    assert pods.settings_of(outcome.pod).identity.run_name == name


def test_the_relay_wraps_the_command_and_leaves_the_arguments():
    trainer = trainer_of(admitted(pod(trainer={"args": ["--x", "a b"]}), console={}))
    assert trainer["command"][0].startswith(names.RELAY_DIR)
    assert (unwrap(trainer["command"]), trainer["args"]) == (["python", "train.py"], ["--x", "a b"])


@pytest.mark.parametrize("trainer", [{"command": None}, {"tty": True}])
def test_a_container_that_cannot_be_wrapped_gets_a_bare_number_for_tqdm(trainer):
    outcome = admitted(pod(trainer=trainer), console={"progressInterval": "30s"})
    assert pods.literal_variables(trainer_of(outcome))["TQDM_MININTERVAL"] == "30"
    assert (pods.admission_of(outcome.pod).console, reasons(outcome)) == ("Hints", ["ConsoleNotLimited"])


def test_a_console_limit_reaches_every_container_but_exempt_sidecars():
    containers = [container(**GPU), container("printer"), container("istio-proxy", command=None)]
    outcome = admitted(pod(labels={}, containers=containers), policy(**CONSOLE_LIMIT))
    wrapped = [
        each["name"]
        for each in outcome.pod["spec"]["containers"]
        if each["command"] not in (None, ["python", "train.py"])
    ]
    assert wrapped == ["trainer", "printer"]


def test_the_relay_is_installed_by_a_hook_unless_an_earlier_sidecar_needs_it():
    install = ["runtelemetry", "install-relay", names.RELAY_DIR]
    (agent,) = admitted(pod(labels={}, trainer=GPU), policy(**CONSOLE_LIMIT)).pod["spec"]["initContainers"]
    assert agent["lifecycle"] == {"postStart": {"exec": {"command": install}}}

    body = pod(labels={}, trainer=GPU, initContainers=[container("helper", restartPolicy="Always")])
    installer, helper, agent = admitted(body, policy(**CONSOLE_LIMIT)).pod["spec"]["initContainers"]
    assert (installer["command"], helper["name"], "lifecycle" in agent) == (install, "helper", False)


def test_enforce_refuses_a_container_that_it_cannot_limit_and_audit_only_says_so():
    body = pod(labels={}, trainer=GPU | {"name": "istio-proxy", "command": None})
    assert "copy its image's entrypoint" in admitted(body, policy(**CONSOLE_LIMIT)).refusals[0].message
    audited = admitted(body, policy(mode="Audit", **CONSOLE_LIMIT))
    assert "AuditConsoleNotLimited" in reasons(audited)
    assert (audited.refusals, audited.pod["spec"], audited.pod["metadata"]["labels"]) == (
        (),
        body["spec"],
        {},
    )


def test_forged_parts_are_replaced():
    rules = policy(defaults={"storage": STORAGE}, **CONSOLE_LIMIT)
    genuine = admitted(pod(labels={}, trainer=GPU), rules)
    forged = json.loads(
        json.dumps(genuine.pod).replace("ours:1", "theirs:1").replace('PerSecond\\":10', 'PerSecond\\":99')
    )
    assert forged != genuine.pod
    assert admitted(forged, rules).pod == genuine.pod


def test_xpks_uploader_is_switched_off_only_where_we_upload_instead():
    body = pod(trainer={"env": [{"name": "UPLOAD_DATA_TO_TENSORBOARD", "value": "True"}]})
    assert pods.literal_variables(trainer_of(admitted(body)))["UPLOAD_DATA_TO_TENSORBOARD"] == "True"
    outcome = admitted(body, vertex={"project": "my-project"})
    assert "UPLOAD_DATA_TO_TENSORBOARD" not in pods.literal_variables(trainer_of(outcome))
    assert reasons(outcome) == ["DoubleUploadPrevented"]


def test_maxtexts_own_cloud_logger_is_reported_and_no_variable_fights_it():
    outcome = admitted(pod(trainer={"args": ["enable_checkpoint_cloud_logger=True"]}))
    assert reasons(outcome) == ["DirectCloudLogging"]
    assert not [name for name in pods.literal_variables(trainer_of(outcome)) if name.startswith("M_")]


def test_a_trainer_with_our_name_is_left_whole_and_does_not_slip_past_a_policy():
    body = pod(trainer={"name": names.AGENT_CONTAINER})
    outcome = admitted(body)
    assert (outcome.pod["spec"], reasons(outcome)) == (body["spec"], ["NameTaken"])
    assert "rename the container" in admitted(body, policy(**CONSOLE_LIMIT)).refusals[0].message


def test_an_absurd_rank_does_not_break_admission():
    outcome = admitted(pod(trainer={"env": [{"name": "RANK", "value": "9" * 5000}]}))
    assert outcome.settings.identity.rank == 0
