# The base of the images that `sluice export --format kubernetes` describes: docker build --tag sluice:0.1.0 .
FROM debian:bookworm-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates make python3 python3-venv
COPY . /sluice
RUN make -C /sluice package

FROM debian:bookworm-slim
RUN --mount=from=build,source=/sluice/build/packages,target=/packages \
    apt-get update && apt-get install -y --no-install-recommends ca-certificates /packages/*.deb \
    && rm -rf /var/lib/apt/lists/*
USER 65532:65532
EXPOSE 8000 8001
ENTRYPOINT ["sluice"]
