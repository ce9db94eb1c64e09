# Stands in for apache/hadoop. `.ci/install.d/third-party-images` provides the jars and Java.
FROM python:3.14-slim
COPY files /opt/hadoop
COPY hdfs /usr/local/bin/
RUN useradd --create-home hadoop && ln -s hdfs /usr/local/bin/hadoop
USER hadoop
