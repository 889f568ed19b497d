# The bases of the images that `sluice export --format kubernetes` describes:
#   docker build --tag sluice:0.1.0 .
#   docker build --target cuda --tag sluice:0.1.0-cuda .
# For more engines, add --build-arg PACKAGES="sluice sluice-openvino sluice-wasm".
FROM debian:bookworm-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates make python3 python3-venv
COPY . /sluice
RUN make -C /sluice nccl package

FROM build AS cuda-libraries
RUN make -C /sluice onnxruntime-cuda

FROM debian:bookworm-slim AS installed
ARG PACKAGES=sluice
RUN --mount=from=build,source=/sluice/build/packages,target=/packages \
    apt-get update && apt-get install -y --no-install-recommends ca-certificates \
    $(for name in $PACKAGES; do echo /packages/${name}_*.deb; done) \
    && rm -rf /var/lib/apt/lists/*
USER 65532:65532
EXPOSE 8000 8001
ENTRYPOINT ["sluice"]

# NVIDIA's container runtime adds the driver, in some clusters under /usr/local/nvidia.
FROM installed AS cuda
COPY --from=cuda-libraries /sluice/build/onnxruntime-cuda /opt/onnxruntime-cuda
COPY --from=build /sluice/build/nccl/nvidia/nccl/lib /opt/nccl
ENV SLUICE_ONNXRUNTIME=/opt/onnxruntime-cuda/libonnxruntime.so \
    LD_LIBRARY_PATH=/opt/nccl:/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM installed
