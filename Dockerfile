FROM python:3.14-slim AS build
COPY . /source
RUN python -m pip install --no-cache-dir --prefix /installed --ignore-installed '/source[s3,hdfs,js,kafka,postgres,sql]'

FROM python:3.14-slim
COPY --from=build /installed /usr/local
# A new volume inherits the owner and mode of its mount point.
RUN useradd --uid 10001 --create-home tidemill \
    && install -d -o tidemill -m 700 /state /store /token /secrets
USER 10001
WORKDIR /home/tidemill
EXPOSE 7070 7071 7080
ENTRYPOINT ["tidemill"]
CMD ["--help"]
