FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --package trimtab --no-default-features

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/trimtab /trimtab
USER 65532:65532
ENTRYPOINT ["/trimtab"]
CMD ["run"]
