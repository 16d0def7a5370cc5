"""The AdmissionReview protocol: a hook says what it found, and the patch is a diff."""

import base64
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import aiohttp
import msgspec
from aiohttp import web
from prometheus_client import Counter, Histogram

from runtelemetry.contract.admission import Notice
from runtelemetry.kube import ApiError, Json

log = logging.getLogger(__name__)

ADMISSIONS = Counter("runtelemetry_admissions", "Admission reviews, by their outcome.", ["hook", "outcome"])
SECONDS = Histogram("runtelemetry_admission_seconds", "How long a review took.", ["hook"])


class Request(msgspec.Struct, rename="camel"):
    uid: str
    object: Json
    namespace: str = ""
    old_object: Json | None = None


class _Review(msgspec.Struct):
    request: Request


@dataclass(frozen=True)
class Answer:
    notices: Sequence[Notice] = ()
    refusals: Sequence[Notice] = ()
    result: Json | None = None  # the object as it should be stored
    outcome: str = "allowed"


Hook = Callable[[Request], Awaitable[Answer]]


def serve(name: str, hook: Hook) -> Callable[[web.Request], Awaitable[web.Response]]:
    SECONDS.labels(name)  # The series then shows that the webhook is there, before it has had a request.

    async def handle(http: web.Request) -> web.Response:
        try:
            request = msgspec.json.decode(await http.read(), type=_Review).request
        except msgspec.DecodeError as error:
            raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}") from None
        with SECONDS.labels(name).time():
            response = await _review(name, hook, request)
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        return web.Response(body=msgspec.json.encode(review), content_type="application/json")

    return handle


async def _review(name: str, hook: Hook, request: Request) -> Json:
    context = {"hook": name, "namespace": request.namespace}
    try:
        answer = await hook(request)
        response = _response(request, answer)
    except (ApiError, aiohttp.ClientError, TimeoutError) as error:
        # With no view of the policies we have no answer, so the namespace's failurePolicy decides.
        log.warning("cannot read the cluster: %r", error, extra=context)
        ADMISSIONS.labels(name, "error").inc()
        raise web.HTTPServiceUnavailable(text="RunTelemetry cannot read the cluster") from None
    except Exception:
        log.exception("admitting an object unchanged", extra=context)
        message = "a fault in the webhook left this object unchanged; the webhook's log has the details"
        answer = Answer([Notice("WebhookFault", message)], outcome="error")
        response = _response(request, answer)
    ADMISSIONS.labels(name, "refused" if answer.refusals else answer.outcome).inc()
    return response


def _response(request: Request, answer: Answer) -> Json:
    # A warning travels in an HTTP header, which cannot hold a line break.
    messages = (notice.message for notice in answer.notices if notice.concerns_tenant)
    warnings = dict.fromkeys("RunTelemetry: " + " ".join(message.split()) for message in messages)
    response: Json = {"uid": request.uid, "allowed": not answer.refusals, "warnings": list(warnings)}
    if answer.refusals:
        response["status"] = {
            "code": 403,
            "message": ". ".join(refusal.message for refusal in answer.refusals),
        }
    elif answer.result and (patch := _diff(request.object, answer.result)):
        response |= {"patchType": "JSONPatch", "patch": base64.b64encode(msgspec.json.encode(patch)).decode()}
    return response


def _diff(before: Json, after: Json) -> list[Json]:
    """Whole fields, which costs a tenth of a minimal diff. The patch applies to exactly `before`."""
    return [
        {"op": "add", "path": f"/{part}/{key}", "value": value}
        for part in ("metadata", "spec")
        for key, value in after[part].items()
        if before[part].get(key) != value
    ]
