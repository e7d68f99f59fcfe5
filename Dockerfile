# The image of all three roles. On Kubernetes, function pods also get their agent from it.
ARG GO_IMAGE=golang:1.26

FROM ${GO_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -tags grpcnotrace -trimpath -ldflags='-s -w' -o /out/usr/local/bin/ ./cmd/... \
 && mkdir -p /out/etc/ssl/certs && cp /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/

FROM scratch
COPY --from=build /out /
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["fnfleet"]
