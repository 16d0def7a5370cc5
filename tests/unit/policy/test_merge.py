import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtelemetry import templates
from runtelemetry.api import values
from runtelemetry.api.policy import ClusterTelemetryPolicy
from runtelemetry.api.resource import RunTelemetry
from runtelemetry.contract.settings import Console, Identity, Interval
from runtelemetry.policy.limits import live_limits
from runtelemetry.policy.merge import resolve
from runtelemetry.policy.review import review_policy, review_resource
from runtelemetry.policy.settings import from_effective
from testkit.manifests import STORAGE, policy, resource


def merged(spec, *policies):
    parsed = [ClusterTelemetryPolicy.parse(each) for each in policies]
    return resolve(RunTelemetry.parse(resource(**spec)).spec, parsed, "ns")


def settings_of(resolution):
    return from_effective(resolution.spec, Identity("ns", "run"))


def messages(notices):
    return [notice.message for notice in notices]


def test_defaults_go_by_priority_then_name_and_the_tenant_wins_field_by_field():
    result = merged(
        {"storage": {"path": "mine"}},
        policy("low", defaults={"storage": {"url": "s3://low", "path": "low"}, "flushInterval": "1s"}),
        policy("b", priority=1, defaults={"storage": {"url": "s3://b"}}),
        policy("a", priority=1, defaults={"storage": {"url": "s3://a"}}),
    )
    assert (result.spec.storage.url, result.spec.storage.path, result.spec.flush_interval) == (
        "s3://a",
        "mine",
        "1s",
    )
    assert result.origins["storage.url"] == "default of policy a"


def test_each_destination_inherits_or_overrides_the_interval():
    spec = {"logInterval": 1000, "storage": STORAGE | {"logInterval": 1}, "vertex": {"project": "my-project"}}
    settings = settings_of(merged(spec))
    assert settings.storage.interval == Interval(steps=1)
    assert settings.vertex.interval == settings.console.interval == Interval(steps=1000)


def test_cloud_logging_alone_gets_a_relay_that_holds_back_nothing_unless_the_console_is_off():
    logging = {"cloudLogging": {"project": "my-project"}}
    assert settings_of(merged(logging)).console == Console()
    assert settings_of(merged(logging | {"console": {"enabled": False}})).console is None
    assert settings_of(merged({"storage": STORAGE})).console is None


def test_a_clamp_names_the_value_the_policy_and_the_result():
    result = merged(
        {"console": {"rateLimit": {"linesPerSecond": 500}, "logInterval": "30s"}},
        policy("loose", limits={"console": {"linesPerSecond": 200}}),
        policy("tight", limits={"console": {"linesPerSecond": 100, "minLogInterval": 10}}),
    )
    assert sorted(messages(result.notices)) == [
        "console.logInterval is 30s; policy tight limits it to 10 and 30s",
        "console.rateLimit.linesPerSecond is 500; policy tight limits it to 100",
    ]


def test_a_required_destination_cannot_be_turned_off_or_left_out():
    required = policy(require=["storage"], defaults={"storage": STORAGE})
    assert merged({"storage": {"enabled": False}}, required).spec.storage.url == STORAGE["url"]
    assert merged({"storage": {"enabled": False}}, policy(defaults={"storage": STORAGE})).spec.storage is None
    assert "set storage.url" in merged({}, policy(require=["storage"])).refusals[0].message


ALLOW = {
    "storageUrls": ["s3://team/{namespace}"],
    "googleProjects": ["my-project"],
    "vertexRegions": ["us-central1"],
    "vertexInstances": ["projects/my-project/locations/us-central1/tensorboards/1"],
}


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"storage": {"url": "s3://team"}}, None),
        ({"storage": {"url": "s3://team/ns/", "path": "{run_name}"}}, None),
        ({"vertex": {"project": "my-project", "tensorboard": 1, "source": "s3://team/ns/{run_name}"}}, None),
        ({"storage": {"url": "s3://team-b/ns"}}, "storage.url"),
        ({"storage": {"url": "s3://team/ns-b"}}, "storage.url"),
        ({"storage": {"url": "gs://team/ns"}}, "storage.url"),
        ({"storage": {"url": "s3://team", "path": "{run_name}/x"}}, "storage.path"),
        ({"storage": {"url": "s3://team", "path": "{namespace}{rank}"}}, "storage.path"),
        ({"storage": {"url": "s3://team"}, "artifacts": [{"include": "*", "remoteName": "x"}]}, "remoteName"),
        ({"storage": {"url": "s3://team", "endpoint": "https://elsewhere.test"}}, "storage.endpoint"),
        ({"vertex": {"project": "my-project", "source": "gs://other"}}, "vertex.source"),
        ({"vertex": {"project": "my-project-2"}}, "vertex.project"),
        ({"vertex": {"project": "my-project", "region": "asia-east1"}}, "vertex.region"),
        ({"vertex": {"project": "my-project", "tensorboard": "12"}}, "vertex.tensorboard"),
        ({"cloudLogging": {"project": "other"}}, "cloudLogging.project"),
    ],
)
def test_allow_lists_cover_every_place(spec, field):
    refusals = messages(merged(spec, policy(allow=ALLOW)).refusals)
    assert [field in message for message in refusals] == ([True] if field else [])


def test_audit_changes_and_refuses_nothing_and_says_what_enforce_would_do():
    spec = {"storage": STORAGE}
    rules = {"allow": ALLOW, "limits": {"minFlushInterval": "1m"}, "defaults": {"paths": ["/out"]}}
    result = merged(spec, policy(mode="Audit", **rules))
    assert (result.spec, result.refusals) == (merged(spec).spec, ())
    assert [notice.reason for notice in result.notices] == [
        "AuditDefaulted",
        "AuditCapped",
        "AuditNotAllowed",
    ]


def test_a_policy_that_selects_pods_only_warns_when_a_resource_is_applied():
    selective = ClusterTelemetryPolicy.parse(policy(allow=ALLOW, podSelector={"matchLabels": {"a": "b"}}))
    findings = review_resource(RunTelemetry.parse(resource(storage=STORAGE)), "ns", [selective])
    assert not findings.refusals
    assert "for pods that the policy selects: refused" in findings.notices[0].message


def test_a_policy_whose_defaults_break_its_own_list_is_refused():
    broken = ClusterTelemetryPolicy.parse(policy(allow=ALLOW, defaults={"storage": STORAGE}))
    assert "in spec.defaults" in review_policy(broken).refusals[0].message


def some_of(**fields):
    return st.fixed_dictionaries({}, optional=fields)


rates = st.integers(1, 5)
sizes = st.sampled_from([1000, "1k", "1Ki", "2Ki"])
times = st.sampled_from(["1s", "1000ms", "30s", "1m"])
intervals = rates | times
folders = st.lists(st.sampled_from(["a", "ab", "ns", "{namespace}"]), max_size=2)
urls = st.builds(
    lambda bucket, parts: "/".join([bucket, *parts]), st.sampled_from(["s3://a", "s3://ab"]), folders
)
paths = st.lists(st.sampled_from(["a", "{namespace}", "{run_name}", "a{rank}"]), min_size=1, max_size=3).map(
    "/".join
)
projects = st.sampled_from(["one", "two"])
specs = some_of(
    flushInterval=times,
    logInterval=intervals,
    storage=some_of(url=urls, path=paths, enabled=st.booleans()),
    vertex=some_of(project=projects, rateLimit=some_of(requestsPerMinute=rates)),
    cloudLogging=some_of(project=projects, rateLimit=some_of(entriesPerSecond=rates, bytesPerSecond=sizes)),
    console=some_of(enabled=st.booleans(), logInterval=intervals, rateLimit=some_of(linesPerSecond=rates)),
)
policy_specs = some_of(
    mode=st.sampled_from(["Enforce", "Warn", "Audit"]),
    require=st.lists(st.sampled_from(["storage", "vertex"]), unique=True),
    priority=st.integers(0, 1),
    defaults=specs,
    limits=some_of(
        minFlushInterval=times,
        console=some_of(linesPerSecond=rates, minLogInterval=intervals),
        cloudLogging=some_of(entriesPerSecond=rates, bytesPerSecond=sizes),
        vertex=some_of(requestsPerMinute=rates),
    ),
    allow=some_of(storageUrls=st.lists(urls, max_size=3), googleProjects=st.lists(projects)),
)
policies = st.lists(policy_specs, max_size=4).map(
    lambda all: [policy(f"p{n}", **each) for n, each in enumerate(all)]
)


def applying(bodies):
    return [each for each in map(ClusterTelemetryPolicy.parse, bodies) if each.applies]


@given(specs, policies, st.randoms())
def test_the_order_of_policies_does_not_matter(spec, bodies, random):
    shuffled = random.sample(bodies, len(bodies))
    assert merged(spec, *shuffled) == merged(spec, *bodies)
    assert live_limits(applying(shuffled)) == live_limits(applying(bodies))


@given(specs, policies)
def test_no_spec_exceeds_a_ceiling(spec, bodies):
    settings = settings_of(merged(spec, *bodies))
    for limits in (each.spec.limits for each in applying(bodies)):
        assert settings.flush_seconds >= values.seconds(limits.min_flush_interval or "0s")
        if limits.console and limits.console.lines_per_second:
            assert settings.console.lines_per_second <= limits.console.lines_per_second
        if limits.console and limits.console.min_log_interval:
            least = values.interval(limits.console.min_log_interval)
            assert settings.console.interval.steps >= least.steps
            assert settings.console.interval.seconds >= least.seconds
        for destination in ("vertex", "cloud_logging"):
            for name, most in getattr(limits, destination) or ():
                if most and getattr(settings, destination):
                    assert getattr(getattr(settings, destination), name) <= values.quantity(most)


@given(specs, policies, st.sampled_from(["a", "ns", "..", "../a", "/", "."]))
def test_no_admitted_spec_leaves_an_allow_list(spec, bodies, run_name):
    result = merged(spec, *bodies)
    settings = settings_of(result)
    fields = templates.identity_fields(Identity("ns", run_name))
    required = {name for each in applying(bodies) if each.enforced for name in each.spec.require}
    for each in () if result.refusals else applying(bodies):
        # A policy that only warns gives way to what an enforced one requires.
        allow, exempt = each.spec.allow, () if each.enforced else required
        if settings.storage and allow.storage_urls is not None and "storage" not in exempt:
            url, path = (
                templates.render(settings.storage.url, fields),
                templates.render_path(settings.storage.path, fields),
            )
            assert f"{url}/{path}/".startswith(
                tuple(one.format(namespace="ns") + "/" for one in allow.storage_urls)
            )
        for name, destination in {"vertex": settings.vertex, "cloudLogging": settings.cloud_logging}.items():
            if destination and name not in exempt:
                assert allow.google_projects is None or destination.project in allow.google_projects


@given(specs, policies)
def test_warn_refuses_nothing_and_differs_from_enforce_only_where_that_refuses(spec, bodies):
    strict, lenient = (
        merged(spec, *(each | {"spec": each["spec"] | {"mode": mode}} for each in bodies))
        for mode in ("Enforce", "Warn")
    )
    waived = [notice for notice in lenient.notices if notice.reason.startswith("Waived")]
    assert (lenient.refusals, len(waived)) == ((), len(strict.refusals))
    assert strict.refusals or lenient == strict
