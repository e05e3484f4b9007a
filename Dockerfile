# The image that the Helm chart runs:  docker build --tag trimtab:0.1.0 .
# The real node's tests make an image of the same layout, and read USER and ENTRYPOINT from this file.

FROM rust:1.95-bookworm AS trimtab
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package trimtab-cli --bin trimtab && strip target/release/trimtab

# The fleet's agent installs charts with helm. Go checks the sources against its checksum database.
FROM golang:1.26-bookworm AS helm
RUN CGO_ENABLED=0 go install -trimpath -ldflags '-s -w' helm.sh/helm/v4/cmd/helm@v4.2.0

FROM debian:bookworm-slim
COPY --from=trimtab /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=helm /go/bin/helm /usr/local/bin/
COPY --from=trimtab /source/target/release/trimtab /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/trimtab"]
