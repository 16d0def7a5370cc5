# One image for the webhook, the controller, the agent and the relay's installer.
# Nothing here names an architecture: build with --platform linux/amd64,linux/arm64.
ARG BASE=docker.io/library/python:3.11-slim-bookworm
ARG BUILDER=docker.io/library/debian:bookworm-slim

# The relay runs in the trainer's image, so it is linked statically, with Debian's Python.
FROM ${BUILDER} AS relay
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev libpython3-dev python3 zlib1g-dev \
    && mkdir -p /out/share/doc/runtelemetry-relay \
    && for package in libc6 libexpat1 python3.11 zlib1g; do \
        cp /usr/share/doc/$package/copyright /out/share/doc/runtelemetry-relay/$package || exit; \
    done
COPY operator/runtelemetry/__init__.py /src/runtelemetry/
COPY operator/runtelemetry/relay /src/runtelemetry/relay
RUN PYTHONPATH=/src python3 -m runtelemetry.relay.build /out/libexec/runtelemetry-relay

FROM ${BASE}

ENV PATH=/opt/runtelemetry/bin:$PATH \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1

# Bytecode is compiled here, the standard library's too: the root file system is read-only in a pod,
# so every agent would otherwise compile it again at each start.
COPY requirements/image.txt /src/requirements.txt
RUN python -m compileall -q -j0 -x '/(test|tests|site-packages)/' "$(python -c 'import os; print(os.path.dirname(os.__file__))')" \
    && python -m venv /opt/runtelemetry \
    && pip install uv==0.14.0 \
    && uv pip install --python /opt/runtelemetry --system-certs --no-cache --compile-bytecode -r /src/requirements.txt \
    && pip uninstall --yes uv

COPY pyproject.toml README.md /src/
COPY operator /src/operator
RUN pip install --no-deps /src
COPY --from=relay /out /opt/runtelemetry

# A pod may run as any user, with no entry in /etc/passwd, and libraries then take the name from here.
ENV USER=runtelemetry
USER 65532:65532
ENTRYPOINT ["runtelemetry"]
