# From the repository's root:
#
#   docker build --file deploy/image/Dockerfile --tag tierlog .

ARG BUILDER=rust:1-bookworm
FROM ${BUILDER} AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package tierlog
RUN cargo build --release --locked --manifest-path export/Cargo.toml
RUN deploy/image/assemble target/release/tierlog export/target/release/tierlog-export /image

FROM scratch
COPY --from=build /image/root/ /
COPY --from=build --chown=65532:65532 /image/state/ /var/lib/tierlog/
USER 65532:65532
WORKDIR /var/lib/tierlog
VOLUME /var/lib/tierlog
# A file, since variables would override a file of the user's own.
ENV PATH=/usr/bin TIERLOG_CONFIG=/etc/tierlog/tierlog.toml
EXPOSE 9092 9640
ENTRYPOINT ["tierlog"]
CMD ["serve"]
