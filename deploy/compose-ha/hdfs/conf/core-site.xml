<?xml version="1.0"?>
<configuration>
  <property><name>fs.defaultFS</name><value>hdfs://tidemill</value></property>
  <property><name>hadoop.tmp.dir</name><value>/hdfs</value></property>
  <property><name>ha.zookeeper.quorum</name><value>zookeeper:2181</value></property>

  <!-- A failover first tries to reach the old NameNode. -->
  <property><name>ipc.client.connect.timeout</name><value>3000</value></property>

  <!-- Each worker shares a rack with one DataNode, so the NameNode directs its reads there. -->
  <property>
    <name>net.topology.node.switch.mapping.impl</name>
    <value>org.apache.hadoop.net.TableMapping</value>
  </property>
  <property><name>net.topology.table.file.name</name><value>/etc/tidemill-hdfs/topology.txt</value></property>
</configuration>
