"""Keeps our authority in the webhook's configurations, so that the chart need not know it."""

import base64

from runtelemetry import kube

_KINDS = ("mutatingwebhookconfigurations", "validatingwebhookconfigurations")


async def publish(api: kube.Api, configuration_name: str, ca_pem: str) -> None:
    bundle = base64.b64encode(ca_pem.encode()).decode()
    for kind in _KINDS:
        path = f"/apis/admissionregistration.k8s.io/v1/{kind}/{configuration_name}"
        entries = (await api.get(path) or {}).get("webhooks", ())
        patch = [
            {"op": "add", "path": f"/webhooks/{index}/clientConfig/caBundle", "value": bundle}
            for index, entry in enumerate(entries)
            if entry["clientConfig"].get("caBundle") != bundle
        ]
        if patch:
            await api.patch(path, patch)
