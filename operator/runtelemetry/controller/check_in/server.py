"""Answers the agents. The token says which pod speaks, and the pod's own spec says who that is."""

import msgspec
from aiohttp import web

from runtelemetry.contract import names
from runtelemetry.contract.checkin import (
    CHECK_IN_PATH,
    CHECK_IN_SECONDS,
    MAX_CHECK_IN_BYTES,
    CheckIn,
    Rates,
    Reply,
)
from runtelemetry.controller.check_in.tokens import BusyError, Tokens
from runtelemetry.controller.metrics import Metrics
from runtelemetry.controller.retry import API_FAILURES
from runtelemetry.controller.runs.pods import Pod
from runtelemetry.controller.state.cluster import Cluster
from runtelemetry.controller.vertex.provisioning import Provisioning
from runtelemetry.kube import Api

_AWAITING_INSTANCE_SECONDS = 5


class CheckIns:
    def __init__(self, api: Api, cluster: Cluster, provisioning: Provisioning, metrics: Metrics) -> None:
        self._api = api
        self._tokens = Tokens(api)
        self._cluster = cluster
        self._provisioning = provisioning
        self._metrics = metrics

    def application(self) -> web.Application:
        app = web.Application(client_max_size=MAX_CHECK_IN_BYTES, handler_args={"auto_decompress": False})
        app.router.add_post(CHECK_IN_PATH, self._handle)
        return app

    async def _handle(self, request: web.Request) -> web.Response:
        try:
            reply = await self._answer(request)
            response = web.Response(body=msgspec.json.encode(reply), content_type="application/json")
        except web.HTTPException as refusal:
            response = web.Response(status=refusal.status, text=refusal.text)
        except (BusyError, *API_FAILURES):
            response = web.Response(status=503, text="the API server cannot vouch for this pod just now")
        self._metrics.check_ins.labels(response.status).inc()
        response.force_close()  # Thousands of idle TLS connections would cost far more than handshakes.
        return response

    async def _answer(self, request: web.Request) -> Reply:
        if (size := request.content_length or 0) > MAX_CHECK_IN_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_CHECK_IN_BYTES, size)
        pod = await self._caller(request)
        assert pod.settings
        try:
            check_in = msgspec.json.decode(await request.read(), type=CheckIn)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, ConnectionError) as error:
            raise web.HTTPBadRequest(text=f"this is not a check-in: {error}") from None
        self._cluster.hear(pod, check_in.record)
        tensorboard = self._provisioning.tensorboard_for(pod.settings)
        is_alive = pod.ended_at is None
        pod.lease = (
            self._cluster.allocator.lease(pod.uid, pod.settings, check_in) if is_alive else Rates(0, 0)
        )
        return Reply(
            lease=pod.lease,
            trainer_exit=pod.trainer.last_exit(),
            stopping=pod.trainer.stop is not None,
            limits=self._cluster.limits_for(pod),
            tensorboard=tensorboard,
            next_seconds=CHECK_IN_SECONDS
            if tensorboard or not pod.settings.vertex
            else _AWAITING_INSTANCE_SECONDS,
        )

    async def _caller(self, request: web.Request) -> Pod:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        caller = (
            await self._tokens.caller(token) if scheme == "Bearer" and token and token.isascii() else None
        )
        if caller is None:
            raise web.HTTPUnauthorized(
                text=f"send a token bound to a pod and to the audience {names.TOKEN_AUDIENCE}"
            )
        pod = self._cluster.pods.get(caller.uid)
        if pod is None:  # The agent can be quicker than our watch.
            body = await self._api.get(f"/api/v1/namespaces/{caller.namespace}/pods/{caller.name}")
            metadata = body["metadata"] if body else {}
            if body and metadata["uid"] == caller.uid and names.NAME_LABEL in metadata.get("labels", {}):
                pod = self._cluster.see_pod(body)
        if pod is None or pod.settings is None:
            raise web.HTTPForbidden(text="this pod is gone, or was not injected")
        return pod
