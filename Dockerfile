FROM rust:1.95 AS build
WORKDIR /source
COPY . .
RUN scripts/build-static.sh /hpa-guard

FROM scratch
COPY --from=build /hpa-guard /hpa-guard
COPY LICENSE /LICENSE
# Numeric, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/hpa-guard"]
CMD ["serve"]
