FROM python:3.12-slim AS build
RUN pip install --no-cache-dir uv==0.14.0 && python -m venv --without-pip /opt/streamer
ENV VIRTUAL_ENV=/opt/streamer UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
# The CPU build of torch is gigabytes smaller than the default one.
ARG UV_TORCH_BACKEND=cpu
WORKDIR /source
# Dependencies first, so that a change to the source does not fetch them again.
COPY pyproject.toml ./
RUN uv pip install --requirements pyproject.toml
COPY README.md LICENSE ./
COPY streamer streamer
RUN uv pip install --no-deps .

# Numba keys its cache by processor. Naming a baseline lets kernels compiled here be used on any host that meets it.
FROM python:3.12-slim AS base-amd64
ENV NUMBA_CPU_NAME=x86-64-v3
FROM python:3.12-slim AS base-arm64
ENV NUMBA_CPU_NAME=generic

# hadolint ignore=DL3006
FROM base-${TARGETARCH}
RUN useradd --create-home --uid 10001 streamer
COPY --from=build /opt/streamer /opt/streamer
ENV PATH=/opt/streamer/bin:$PATH \
    NUMBA_CPU_FEATURES="" \
    NUMBA_CACHE_DIR=/home/streamer/kernels \
    STREAMER_HTTP__HOST=0.0.0.0
USER 10001
WORKDIR /home/streamer
RUN python -c "from streamer.forecasting import warmup; from streamer.formats import encoder; warmup.warm_up(); encoder.warm_up()"
EXPOSE 9464
HEALTHCHECK --interval=30s --timeout=10s --start-period=60s \
    CMD ["python", "-c", "import os, urllib.request as u; u.urlopen('http://127.0.0.1:%s/healthz' % os.getenv('STREAMER_HTTP__PORT', 9464))"]
ENTRYPOINT ["streamer"]
CMD ["run"]
