# From the project's root: docker build -f deploy/Dockerfile -t callmend .
# Debian, because the CEL and RE2 libraries have no wheels for Alpine.
FROM python:3.11-slim AS build
# With EXTRAS=litellm, callmend can reach other providers through LiteLLM.
ARG EXTRAS=""
WORKDIR /src
COPY LICENSE README.md pyproject.toml requirements.lock ./
COPY proxy proxy
RUN python -m venv /opt/callmend \
    && /opt/callmend/bin/pip install --no-cache-dir --constraint requirements.lock ".${EXTRAS:+[$EXTRAS]}"

FROM python:3.11-slim
COPY --from=build /opt/callmend /opt/callmend
RUN install -d -m 0700 -o 10001 -g 10001 /data
ENV PATH=/opt/callmend/bin:$PATH \
    CALLMEND_HOST=0.0.0.0 \
    CALLMEND_PORT=8787 \
    CALLMEND_STORE=/data/callmend.db
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8787
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['CALLMEND_PORT'])); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["callmend"]
CMD ["serve"]
