# Stands in for postgres. `.ci/install.d/third-party-images` provides the server.
FROM python:3.14-slim
COPY files /var/cache/tidemill-stand-in-images/postgres
COPY start-postgres /usr/local/bin/
RUN useradd postgres && install -d -o postgres /var/lib/postgresql
ENV PATH=/var/cache/tidemill-stand-in-images/postgres/bin:$PATH PGDATA=/var/lib/postgresql/18/docker
ENTRYPOINT ["start-postgres"]
