"""A mesh's proxy that is an ordinary container ends before the agent does, and cuts off its last flush."""

from urllib.parse import urlsplit

from runtelemetry.contract.admission import Notice
from runtelemetry.contract.settings import Settings
from runtelemetry.injection import pods
from runtelemetry.injection.pods import Json
from runtelemetry.policy import destinations

# For each proxy, the annotations that make it a native sidecar, and that let ports go round it.
_PROXIES = {
    "istio-proxy": ("sidecar.istio.io/nativeSidecar", "traffic.sidecar.istio.io/excludeOutboundPorts"),
    "linkerd-proxy": (
        "config.alpha.linkerd.io/proxy-enable-native-sidecar",
        "config.linkerd.io/skip-outbound-ports",
    ),
}


def notices(pod: Json, settings: Settings) -> list[Notice]:
    found = []
    for name, (native, excluding) in _PROXIES.items():
        if pods.named(pod["spec"]["containers"], name):
            excluded = {port.strip() for port in pods.annotations_of(pod).get(excluding, "").split(",")}
            if ports := _ports(settings) - excluded:
                message = (
                    f"{name} ends before the agent, so the last flush will be lost; make it a native sidecar"
                    f" with the annotation {native}=true, or add {','.join(sorted(ports))} to {excluding}"
                )
                found.append(Notice("ProxyEndsFirst", message))
    return found


def _ports(settings: Settings) -> set[str]:
    servers = (urlsplit(each.server(each.section(settings))) for each in destinations.in_use(settings))
    usual = {"http": "80", "https": "443"}
    return {
        port if (port := server.netloc.rpartition(":")[2]).isdigit() else usual[server.scheme]
        for server in servers
        if server.scheme in usual
    }
