# `.ci/release` builds this, from a folder with the static program, Mozilla's certificate authorities and their licences.
FROM scratch
COPY ca-certificates.crt /etc/ssl/certs/
COPY LICENSE trimtab /
COPY licenses /licenses
USER 65532:65532
ENTRYPOINT ["/trimtab"]
CMD ["run"]
