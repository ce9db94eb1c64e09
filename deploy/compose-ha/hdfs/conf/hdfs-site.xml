<?xml version="1.0"?>
<configuration>
  <property><name>dfs.replication</name><value>3</value></property>
  <property><name>dfs.datanode.synconclose</name><value>true</value></property>

  <!-- Two NameNodes share their edit log through a quorum of JournalNodes. -->
  <property><name>dfs.nameservices</name><value>tidemill</value></property>
  <property><name>dfs.ha.namenodes.tidemill</name><value>nn1,nn2</value></property>
  <property><name>dfs.namenode.rpc-address.tidemill.nn1</name><value>namenode-1:8020</value></property>
  <property><name>dfs.namenode.rpc-address.tidemill.nn2</name><value>namenode-2:8020</value></property>
  <property><name>dfs.namenode.http-address.tidemill.nn1</name><value>namenode-1:9870</value></property>
  <property><name>dfs.namenode.http-address.tidemill.nn2</name><value>namenode-2:9870</value></property>
  <property>
    <name>dfs.namenode.shared.edits.dir</name>
    <value>qjournal://journalnode-1:8485;journalnode-2:8485;journalnode-3:8485/tidemill</value>
  </property>
  <property><name>dfs.journalnode.edits.dir</name><value>/hdfs/journal</value></property>
  <property><name>dfs.ha.automatic-failover.enabled</name><value>true</value></property>

  <!-- A DataNode calls both NameNodes at once, so a dead one delays no WebHDFS request. -->
  <property>
    <name>dfs.client.failover.proxy.provider.tidemill</name>
    <value>org.apache.hadoop.hdfs.server.namenode.ha.RequestHedgingProxyProvider</value>
  </property>

  <!-- The JournalNodes accept only one writer, which fences the old NameNode. -->
  <property><name>dfs.ha.fencing.methods</name><value>shell(/bin/true)</value></property>

  <!-- Avoid a DataNode after 6 s without a heartbeat, and declare it dead after 30 s. -->
  <property><name>dfs.heartbeat.interval</name><value>1</value></property>
  <property><name>dfs.namenode.stale.datanode.interval</name><value>6000</value></property>
  <property><name>dfs.namenode.avoid.read.stale.datanode</name><value>true</value></property>
  <property><name>dfs.namenode.avoid.write.stale.datanode</name><value>true</value></property>
  <property><name>dfs.namenode.heartbeat.recheck-interval</name><value>10000</value></property>

  <!-- Until then, a connection to a dead DataNode would block a read or a write for 60 s. -->
  <property><name>dfs.client.socket-timeout</name><value>10000</value></property>

  <!-- With three DataNodes, a write has no spare one to replace one that fails or is busy. -->
  <property>
    <name>dfs.client.block.write.replace-datanode-on-failure.best-effort</name>
    <value>true</value>
  </property>
  <property><name>dfs.namenode.redundancy.considerLoad</name><value>false</value></property>

  <!-- A restarted NameNode accepts writes once the blocks are reported. -->
  <property><name>dfs.namenode.safemode.extension</name><value>0</value></property>
</configuration>
