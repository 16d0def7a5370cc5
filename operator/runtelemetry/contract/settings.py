"""The effective settings of one pod, after defaults and policy. The agent needs nothing else."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from runtelemetry.contract import names
from runtelemetry.contract.wire import Wire


class Interval(Wire, frozen=True):
    """A point is due once both amounts have passed. The default keeps everything."""

    steps: int = 0
    seconds: float = 0


class Identity(Wire, frozen=True):
    namespace: str
    run_name: str
    # Unique within the run, and the same for a pod's replacement. A number where the workload has one
    # sequence of pods, else text such as "workers-3". Empty means that only the pod's name tells it apart.
    rank: int | str = 0
    world_size: int = 1  # in pods
    attempt: int = 0
    kind: str = "Pod"
    pod: str = ""
    pod_uid: str = ""
    run_id: str = ""  # It tells apart the submissions of one name, and is empty if a user chose the name.
    node: str = ""
    address: str = ""  # Peers name a pod by its IP address in their errors.

    @property
    def leads_run(self) -> bool:
        """Whether this pod does the work that a run needs only once."""
        return self.rank == 0

    @property
    def speaks_for_run(self) -> bool:
        """Whether this is where frameworks print their steps: the first rank, the last, or a launcher."""
        return self.rank in (0, self.world_size - 1, "launcher", "driver") or self.world_size == 1


class Workload(Wire, frozen=True):
    """What was run. It holds nothing of the environment, and its command is cleared of credentials."""

    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    images: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    labels: dict[str, str] = {}


class Health(Wire, frozen=True):
    enabled: bool = True
    stall_seconds: float | None = None  # None: it is learned from the run.


class ArtifactRule(Wire, frozen=True):
    include: str
    remote_name: str


class Encryption(Wire, frozen=True):
    type: str
    key_id: str = ""


class Storage(Wire, frozen=True):
    url: str  # a template until it is rendered, like `path`
    path: str
    endpoint: str = ""
    interval: Interval = Interval()
    artifacts: tuple[ArtifactRule, ...] = ()
    addressing: str = ""  # "Path" or "Virtual"; if empty, whichever the store accepts
    encryption: Encryption | None = None


class Vertex(Wire, frozen=True):
    project: str
    region: str
    experiment: str
    tensorboard: str = ""  # an instance's number; empty until the controller has provisioned one
    source: str = ""
    requests_per_minute: float | None = None
    interval: Interval = Interval()


class CloudLogging(Wire, frozen=True):
    project: str
    log_name: str = ""  # empty: named after each file
    entries_per_second: float | None = None
    bytes_per_second: float | None = None
    interval: Interval = Interval()
    # For the k8s_container resource. The chart supplies them.
    cluster_name: str = ""
    cluster_location: str = ""


class Mlflow(Wire, frozen=True):
    tracking_uri: str
    experiment: str
    interval: Interval = Interval()


class Console(Wire, frozen=True):
    """What a relay holds back. The default holds back nothing."""

    interval: Interval = Interval()
    level: str = "DEBUG"
    progress_seconds: float | None = 0  # None: only the last frame of a bar is shown
    lines_per_second: float | None = None
    step_pattern: str = ""
    bytes_per_second: float | None = None
    metrics: bool = True  # Whether the agent makes curves of the step lines.


class Controller(Wire, frozen=True):
    """Where to check in. The address is an IP, since a pod may have no cluster DNS."""

    host: str
    port: int
    server_name: str
    ca_pem: str
    token_file: str = f"{names.TOKEN_DIR}/token"


class Settings(Wire, frozen=True):
    identity: Identity
    paths: tuple[str, ...]
    exclude: tuple[str, ...] = ()
    flush_seconds: float = 10
    storage: Storage | None = None
    vertex: Vertex | None = None
    cloud_logging: CloudLogging | None = None
    console: Console | None = None  # None: no container runs under a relay
    resource: str = ""  # the RunTelemetry's name; empty under a policy alone
    container: str = ""
    shared_paths: tuple[str, ...] = ()  # those of `paths` that other pods or attempts may also mount
    grace_seconds: float = 30  # the longest that the last flush may take
    controller: Controller | None = None
    state_dir: str = names.STATE_DIR
    console_dir: str = names.CONSOLE_DIR
    mlflow: Mlflow | None = None
    health: Health = Health()
    workload: Workload | None = None
    other_trainers: tuple[str, ...] = ()  # Further containers that ask for an accelerator.


def for_pod(settings: Settings, name: str, uid: str, node: str = "", address: str = "") -> Settings:
    """Add what admission could not know: the API server names a pod only afterwards."""
    rank = name if settings.identity.rank == "" else settings.identity.rank
    identity = replace(settings.identity, pod=name, pod_uid=uid, rank=rank, node=node, address=address)
    return replace(settings, identity=identity)


def from_environment(environment: Mapping[str, str]) -> Settings:
    settings = msgspec.json.decode(environment[names.SETTINGS_VARIABLE], type=Settings)
    name, uid = environment[names.POD_NAME_VARIABLE], environment[names.POD_UID_VARIABLE]
    node, address = (environment.get(each, "") for each in (names.NODE_VARIABLE, names.POD_ADDRESS_VARIABLE))
    return for_pod(settings, name, uid, node, address)
