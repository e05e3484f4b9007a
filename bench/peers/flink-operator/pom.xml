<?xml version="1.0" encoding="UTF-8"?>
<!-- The Java Flink Kubernetes Operator, as a peer for tests and benchmarks. `cargo xtask java-operator` installs it. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.trimtab</groupId>
  <artifactId>flink-operator-peer</artifactId>
  <version>1</version>
  <packaging>pom</packaging>

  <properties>
    <operator.version>1.7.0</operator.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.flink</groupId>
      <artifactId>flink-kubernetes-operator</artifactId>
      <version>${operator.version}</version>
    </dependency>
    <!-- The operator expects its image to provide this. -->
    <dependency>
      <groupId>org.apache.flink</groupId>
      <artifactId>flink-kubernetes-standalone</artifactId>
      <version>${operator.version}</version>
    </dependency>
  </dependencies>
</project>
