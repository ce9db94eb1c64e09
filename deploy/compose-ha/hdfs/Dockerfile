FROM apache/hadoop:3.4.2
USER root
COPY conf /etc/tidemill-hdfs
COPY start-hdfs check-hdfs /usr/local/bin/
# A new volume inherits the owner and mode of its mount point.
RUN install -d -o hadoop -m 700 /hdfs && chmod -R a+rX /etc/tidemill-hdfs /usr/local/bin
ENV HADOOP_CONF_DIR=/etc/tidemill-hdfs HADOOP_LOG_DIR=/tmp/logs HADOOP_HEAPSIZE_MAX=1g
USER hadoop
ENTRYPOINT ["start-hdfs"]
