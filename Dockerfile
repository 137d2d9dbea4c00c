# `.ci/release` builds this, from a folder with the static program and Mozilla's certificate authorities.
FROM scratch
COPY ca-certificates.crt /etc/ssl/certs/
COPY LICENSE trimtab /
USER 65532:65532
ENTRYPOINT ["/trimtab"]
CMD ["run"]
